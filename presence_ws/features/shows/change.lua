-- Start or end a show. See operator.lua.
--#include operator
--#include shows

local actions = {}

function actions.start_show(record)
  shows.start(record, request.title or '')
  return operator.count_present(record)
end

-- With `show`, only if that is the current one.
function actions.end_show(record)
  local current = record.fields.show
  if current and (request.show or current) == current and not shows.is_off_air(record) then
    shows.finish(record)
    operator.count_present(record)
  end
  return {last = shows.last_ended(record), at = record.fields.show}
end

return operator.run(actions)
