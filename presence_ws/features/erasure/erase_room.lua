-- Erase a room's record. See operator.lua.
--#include operator

local room, actions = request.room, {}

function actions.erase(record)
  records.erase(record)
  events.for_archiver('room_erased', nil, room, group.stamp())
  return operator.count_present(record)
end

return operator.run(actions)
