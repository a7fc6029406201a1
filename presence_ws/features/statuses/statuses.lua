-- Logs whose status has changed, but only while some node watches a user of the group. Such a node
-- says `watching` in each of its calls.
--
-- meta  watched_until: on the group's clock
--#include site

if request.watching then
  meta.watched_until = math.max(meta.watched_until, meta.clock + config.lease)
end

if meta.watched_until > meta.clock then
  function site.on_status(viewer)
    if not is_guest(viewer) then changes.note(STATUS_CHANGED, viewer) end
  end
end

-- {status, time of leaving or 0}
changes.readers[STATUS_CHANGED] = function(user)
  local status = entries.status(call('HGET', home .. 'holds:', user) or '')
  if status then return {status, 0} end
  local left = call('ZSCORE', base_of(shard_of(user)) .. 'users', user)
  return {'offline', math.floor(to_number(left) / 1000)}
end
