-- A counter's increment or a page view, from the operator's backend. See operator.lua.
--#include operator

local room, actions = request.room, {}

function actions.add()
  local value, refused = figures.add(room, request.counter, request.by)
  return {value = value and digits(value), refused = refused}
end

function actions.view()
  figures.viewed(room, 1, request.address ~= '' and {request.address} or NONE)
  if config.archive then records.collect(records.open(room), 'page_viewers', {request.viewer}) end
  if config.archive then events.add(request.shard, {'figures.viewed', request.viewer, false}) end
  return {}
end

return operator.run(actions)
