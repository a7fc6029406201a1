-- Tells nodes whose status has changed. Nothing is written unless some node watches a user of the
-- shard, which it says in each of its sync calls.
--
-- status_log  sorted set  user -> meta.status_version at their last change, for the latest few
--                         hundred. The member '' means that anybody's status may have changed.
--#include shard

local status_log = modules.define(function(status_log)
  -- More are kept than listed, so a node that has missed a trimmed entry finds the list too long.
  local KEPT, LISTED, USERS_PER_NOTIFICATION = 600, 500, 50
  local ANYBODY = ''
  local key, unsaved = base .. 'status_log', {}

  local function append(users)
    meta.status_version = meta.status_version + 1
    local version, rows = digits(meta.status_version), {}
    for i = 1, #users do append_pair(rows, version, users[i]) end
    if call_on_all('ZADD', key, rows) > 0 then
      call('ZREMRANGEBYRANK', key, '0', digits(-KEPT - 1))
    end
  end

  -- A tab before each name tells a user from a room, whose name cannot hold one.
  local function notify(users)
    local is_short = #users <= USERS_PER_NOTIFICATION
    shard.notify(is_short and '\t' .. table.concat(users, '\n\t'))
  end

  function status_log.note(viewer)
    if sub(viewer, 1, 6) ~= 'guest:' then unsaved[#unsaved + 1] = viewer end
  end

  function status_log.save()
    if meta.watched_until <= meta.clock then
      meta.watched_until = 0
      call('UNLINK', key)
    elseif #unsaved > 0 then
      append(unsaved)
      notify(unsaved)
    end
    unsaved = {}
  end

  -- Call this before the user's time of leaving is erased. The log must not name them either.
  function status_log.erase(user)
    if call('ZREM', key, user) == 1 or call('ZSCORE', base .. 'users', user) then
      append({ANYBODY})
      notify({user})
    end
  end

  -- The users who changed after that version, or true for "too many to say".
  local function changed_since(version)
    if version >= meta.status_version then return {} end
    local users = call('ZRANGE', key, '(' .. digits(version), '+inf', 'BYSCORE',
      'LIMIT', '0', digits(LISTED + 1))
    for i = 1, #users do
      if users[i] == ANYBODY then return true end
    end
    return #users > LISTED or users
  end

  local function read(users)
    local rows, left = {}, call_on_all('ZMSCORE', base .. 'users', users)
    for i, user in ipairs(users) do
      local best = call('ZRANGE', base .. 'viewer:' .. user, '-1', '-1', 'WITHSCORES')[2]
      rows[i] = {user, to_number(best), best and 0 or math.floor(to_number(left[i]) / 1000)}
    end
    return rows
  end

  -- Call this after the last change to a hold.
  --
  -- asked   version (from the last result), read (users)
  -- result  version, changed (see changed_since)
  --         rows: {user, 2 if online, 1 if away or 0, time of leaving or 0}
  function status_log.serve(asked)
    -- Nobody was watching, or a node of a release that keeps no such log has called since.
    if meta.watched_until == 0 or meta.logged_at ~= now then
      if meta.watched_until > 0 then call('UNLINK', key) end
      append({ANYBODY})
    end
    meta.logged_at = now
    meta.watched_until = math.max(meta.watched_until, meta.clock + config.lease)
    status_log.save()
    local changed = changed_since(asked.version)
    return {version = meta.status_version, changed = changed, rows = read(asked.read)}
  end
end)

table.insert(shard.before_commit, function()
  if meta.watched_until > 0 then status_log.save() end
end)
