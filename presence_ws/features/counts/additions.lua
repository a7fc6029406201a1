-- Additions that count once, however often they come. See additions.py.
--
-- added:<digest of room, counter and viewer>  string  for each of the viewer's latest senders, newest
--                                                     first: a space, its name, ':' and its sum
--
-- request.additions  {shard, room, counter, viewer, sender, by, sum}
-- result.added       for each, whether the counter now has it
--#include sync

table.insert(sync.steps, function(result)
  if not request.additions then return end
  local KEPT, MOST_SENDERS = '300000', 8

  local function add(shard, room, counter, viewer, sender, by, sum)
    known_shards[room] = shard
    local name = sub(redis.sha1hex(room .. '\n' .. counter .. '\n' .. viewer), 1, 20)
    local key = base_of(shard) .. 'added:' .. name
    local senders, counted = {''}, 0
    for text, other, their_sum in string.gmatch(call('GET', key) or '', '( ([^:]+):(%d+))') do
      if other == sender then
        counted = their_sum + 0
      elseif #senders < MOST_SENDERS then
        senders[#senders + 1] = text
      end
    end
    if sum <= counted then return true end
    if not figures.add(room, counter, math.min(by, sum - counted)) then return false end
    senders[1] = ' ' .. sender .. ':' .. digits(sum)
    call('SET', key, table.concat(senders), 'PX', KEPT)
    return true
  end

  result.added = {}
  for i, row in ipairs(request.additions) do result.added[i] = add(unpack(row)) end
end)
