-- Audience figures: what the ledger reports, and what a count message shows of it.
--#include shard

local figures = {}

-- A viewer entered a room's set. `stamp` is the arrival's score there.
function figures.entered(room, viewer, stamp) end

-- Once for each room that somebody entered or left in this call.
function figures.recounted(room, before, after) end

-- Page views. `address` is a digest, or '' if unknown.
function figures.viewed(room, views, address) end

function figures.add(room, counter, amount) end

-- The room's total, and its counters by name, as text. Called after shard.commit().
function figures.read(room, count)
  return count, {}
end
