-- Add a node's batch of refusals. A batch that comes again changes nothing.
--
-- request  number, dropped, notes: {id, first at, at, times, whether it is a user's, other fields}
--          most: entries in all; spare: how many of them are always left to strangers;
--          per_user: a user's further entries are spare
--#include features/refusals/refusals

local sent = ENTRIES .. ':sent:' .. config.node
if to_number(call('GET', sent)) >= request.number then return '{}' end
call('SET', sent, digits(request.number), 'PX', digits(HOUR))

local function note_dropped(at, times)
  local minute = digits(math.floor(at / MINUTE))
  if call('HINCRBY', DROPPED, minute, digits(times)) == times then dropped_lately(true) end
end

local has_erasures = call('EXISTS', ERASED) == 1

local function erased_at(kind, name)
  return name ~= '' and to_number(call('ZSCORE', ERASED, erasure_mark(kind, name))) or 0
end

-- A node may have kept a note from before an erasure. And to erase a viewer kicks them, which they
-- may be told only later.
local function is_erased(id, at)
  if not has_erasures then return false end
  local viewer, room, code = names_in(id)
  local delay = code == 'kicked' and config.kick_kept or 0
  return at <= erased_at('viewer', viewer) + delay or at <= erased_at('room', room)
end

local function add(id, first_at, at, times, is_users, rest)
  local earlier_at, earlier_first_at, earlier_times = read_entry(id)
  if earlier_at then
    remove(line_of(earlier_at, id))
    if earlier_at >= now - HOUR then
      first_at, times = math.min(first_at, earlier_first_at), times + earlier_times
    end
  end
  local line, viewer = line_of(at, id), names_in(id)
  call('HSET', ENTRIES, id, format('%d\n%d\n%d\n', at, first_at, times) .. rest)
  call('ZADD', LINES, '0', line)
  if is_users and to_number(call('HGET', USERS, viewer)) < request.per_user then
    call('HINCRBY', USERS, viewer, '1')
  else
    call('ZADD', SPARE, '0', line)
  end
end

-- More than a batch can add, so that they do not pile up.
local expired = call('ZRANGE', LINES, '-', '(' .. line_of(now - HOUR, ''), 'BYLEX',
  'LIMIT', '0', digits(#request.notes + 200))
for _, line in ipairs(expired) do remove(line) end

for _, note in ipairs(request.notes) do
  if note[3] >= now - HOUR and not is_erased(note[1], note[3]) then add(unpack(note)) end
end

for _ = request.most + 1, call('ZCARD', LINES) do
  local from = call('ZCARD', SPARE) > request.spare and SPARE or LINES
  local line = call('ZRANGE', from, '0', '0')[1]
  local at, _, times = read_entry(id_in(line))
  if at then note_dropped(at, times) end
  remove(line)
end
if request.dropped > 0 then note_dropped(now, request.dropped) end

for _, key in ipairs({ENTRIES, LINES, SPARE, USERS, DROPPED}) do
  call('PEXPIRE', key, digits(HOUR))
end
return '{}'
