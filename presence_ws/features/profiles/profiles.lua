-- Passes users' profiles on to history, and keeps each for a while, until SQL is sure to have it.
--
-- profile:<user>  string  when its token was issued, a space, and the profile as JSON
--
-- request.profiles  {user, shard, issued_at, JSON, when the node got it}
-- result.profiles   true once they are taken
--#include sync

table.insert(sync.before_timers, function(result)
  if not request.profiles then return end
  local KEPT = '90000'
  local has_erasures = call('EXISTS', base .. 'erased') == 1
  if has_erasures then define_the_rest() end
  for _, row in ipairs(request.profiles) do
    local user, shard, issued_at, text, received_at = unpack(row)
    local key, value = base_of(shard) .. 'profile:' .. user, digits(issued_at) .. ' ' .. text
    local stored = call('GET', key)
    local is_news = not stored or stored ~= value and match(stored, '^%d+') + 0 <= issued_at
    if is_news and not (has_erasures and erased.after(user, received_at)) then
      if meta.full == 0 then call('SET', key, value, 'PX', KEPT) end
      events.add(shard, {'figures.profile', user, false, {issued_at, text}})
    end
  end
  result.profiles = true
end)
