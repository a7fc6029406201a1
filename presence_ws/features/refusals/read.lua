-- Look through some refusals, newest first.
--
-- request  before (a line), viewer, room, code: each may be left out
--          scan: lines to look at; wanted: stop at so many that match
-- result   dropped; next: the line to go on from, or false at the end;
--          items: {line, at, first at, times, other fields} for each that matches
--#include features/refusals/refusals

local function matches(id)
  local viewer, room, code = names_in(id)
  return (request.viewer or viewer) == viewer and (request.room or room) == room
    and (request.code or code) == code
end

local lines, items = newest_lines(request.before, request.scan), {}
local last = #lines == request.scan and lines[#lines]
for _, line in ipairs(lines) do
  local id = id_in(line)
  if matches(id) then
    local at, first_at, times, rest = read_entry(id)
    -- A Redis that evicts keys may have lost the hash.
    if at then items[#items + 1] = {line, at, first_at, times, rest} end
    if #items == request.wanted then
      last = line
      break
    end
  end
end
return cjson.encode({items = items, next = last, dropped = dropped_lately()})
