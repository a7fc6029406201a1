-- A room's audience figures. A call reads each room's record once and writes it once.
--
-- figures:<room>    hash        the record:
--     born              stamp of its creation, to tell it from one that was erased
--     version           stamp of its last change
--     kept              set if a user or the operator has used the room, which exempts it from
--                       the bound on guests' rooms (guest_rooms.lua)
--     opened, occupied  of any other room: when it last got a first viewer, and for how many
--                       milliseconds it has had viewers in all
--     show              when the current show began, which is the show's id
--     known             set once SQL or the operator has confirmed that id. Until then it may only
--                       be the time of the first join after Redis lost the real show
--     total, peak, c:<counter>   of the current show
--     title, started, off_air, ended   see shows.lua
--     rough             set once total comes from the sketch, and so is an estimate
--     part              the name of the current part
--     t:<part>:<what>   the parts that are not archived yet
-- members:<room>    string      a six-byte digest of each viewer of the show, while total is exact
-- crowd:<room>      HyperLogLog the viewers of the show
-- uv:<day>:<room>   HyperLogLog the day's viewers since the room was last archived; likewise ips
-- unarchived        sorted set  room -> stamp of its oldest change that SQL lacks
-- audiences         sorted set  room -> the last day on which it had a record
--
-- A part is what was added within one day, show and epoch: pv, peak, c:<counter>, and # (its
-- version). Its values only accumulate. SQL remembers the last values that it saw of each part and
-- adds the difference, so archiving a part twice adds nothing. After a data loss a new epoch starts
-- a new part from zero, so nothing is subtracted either.
--#include changes
--#include events

-- offsets: the time zone's offset from UTC, when that changes, and the offset afterwards
local function day_of(at)
  local offsets = config.offsets
  return math.floor((at + (at < offsets[2] and offsets[1] or offsets[3])) / DAY)
end

local records = {}
do
  records.DIGEST, records.EXACT, records.SKETCH_DAYS = 6, 1000, 7
  local TRIM = 20
  local sketch_kept = digits(records.SKETCH_DAYS * DAY)
  local opened, order = {}, {}
  records.all = order  -- those that this call has opened
  records.KEPT = config.retention + DAY + DAY / 24

  function records.opened(room)
    return opened[room]
  end

  function records.open(room)
    local record = opened[room]
    if not record then
      local own = base_of(shard_of(room))
      local key, fields = own .. 'figures:' .. room, {}
      local flat = call('HGETALL', key)
      for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
      record = {
        room = room, base = own, key = key, fields = fields, changed = {},
        part_prefix = false, renew = false,
      }
      opened[room], order[#order + 1] = record, record
    end
    return record
  end

  function records.number(record, field)
    return to_number(record.fields[field])
  end

  function records.set(record, field, value)
    record.fields[field] = type(value) == 'number' and digits(value) or value
    record.changed[field] = true
  end
  local number, set = records.number, records.set

  -- Remove the fields for which `unwanted` is true.
  function records.drop(record, unwanted)
    local dropped = {}
    for field in pairs(record.fields) do
      if unwanted(field) then dropped[#dropped + 1] = field end
    end
    for _, field in ipairs(dropped) do
      record.fields[field], record.changed[field] = nil, nil
      call('HDEL', record.key, field)
    end
  end

  function records.raise(record, field, value)
    if value <= number(record, field) then return false end
    set(record, field, value)
    return true
  end

  local function is_of_part(field) return string.sub(field, 1, 2) == 't:' end

  -- Mark the record as changed. Returns the prefix of the current part's fields.
  function records.part(record)
    if record.part_prefix then return record.part_prefix end
    local fields, stamp = record.fields, group.stamp()
    if not fields.born then set(record, 'born', stamp) end
    local was_archived = config.archive
      and call('ZADD', record.base .. 'unarchived', 'NX', stamp, record.room) == 1
    record.is_newly_unarchived = record.is_newly_unarchived or was_archived
    local basis = digits(meta.day) .. '/' .. (fields.show or '0') .. '/' .. meta.epoch
    if string.sub(fields.part or '', 1, #basis) ~= basis then
      if was_archived or not config.archive then records.drop(record, is_of_part) end
      set(record, 'part', basis .. stamp)
      record.renew = true
    end
    record.part_prefix = 't:' .. fields.part .. ':'
    set(record, 'version', stamp)
    set(record, record.part_prefix .. '#', stamp)
    return record.part_prefix
  end

  function records.increment(record, what, amount)
    local field = records.part(record) .. what
    set(record, field, number(record, field) + amount)
  end

  function records.is_of_show(field)
    return sub(field, 1, 2) == 'c:' or field == 'total' or field == 'rough' or field == 'peak'
  end

  function records.begin_show(record, id)
    records.drop(record, records.is_of_show)
    call('DEL', record.base .. 'members:' .. record.room, record.base .. 'crowd:' .. record.room)
    set(record, 'show', id)
    record.part_prefix = nil
  end

  -- The room's record, with a show under way.
  function records.open_in_show(room)
    local record = records.open(room)
    if not record.fields.show then
      set(record, 'show', now)
      record.part_prefix = nil
    end
    return record
  end

  -- `day` is text.
  function records.sketch_keys(record, day)
    local rest = day .. ':' .. record.room
    return record.base .. 'uv:' .. rest, record.base .. 'ips:' .. rest
  end

  -- Repairs that the archiver has worked out, and not yet made, no longer hold. A shard counts
  -- such moments in the field `turn` of its meta.
  function records.outdate_repairs(record)
    call('HINCRBY', record.base .. 'meta', 'turn', '1')
  end

  function records.erase(record)
    records.begin_show(record, 0)
    record.fields, record.changed = {}, {}
    call('DEL', record.key)
    call('UNLINK', record.base .. 'departed:' .. record.room)
    for day = meta.day - records.SKETCH_DAYS, meta.day do
      call('DEL', records.sketch_keys(record, digits(day)))
    end
  end

  -- Add items to one of the lists that records.save() counts at the end of the call:
  -- `viewers` (the show and the day), `page_viewers` (the day alone), `addresses`, or `replaced`
  -- (viewers to take out of the show, since they go on under another id).
  function records.collect(record, list, more)
    local items = record[list] or {}
    local length = #items
    for i = 1, #more do items[length + i] = more[i] end
    record[list] = items
  end

  local function add_to_sketch(key, items)
    local grew = 0
    for i = 1, #items, 1000 do
      grew = grew + call('PFADD', key, unpack(items, i, math.min(i + 999, #items)))
    end
    return grew > 0
  end

  -- Bring `total` up to date with the sketch, or with `members` if there is such a list.
  function records.recount(record, members)
    if members and #members > records.EXACT * records.DIGEST then
      set(record, 'rough', 1)
      records.raise(record, 'total', records.EXACT + 1)
    end
    if record.fields.rough then
      if members then call('DEL', record.base .. 'members:' .. record.room) end
      records.raise(record, 'total', call('PFCOUNT', record.base .. 'crowd:' .. record.room))
    else
      records.raise(record, 'total', #members / records.DIGEST)
    end
  end

  local function digest_of(room, viewer)
    return struct.pack('>I6', tonumber(string.sub(redis.sha1hex(room .. viewer), 1, 12), 16))
  end

  -- `total` itself never falls: the next newcomer takes the freed place. A sketch cannot forget.
  local function remove_from_show(record)
    local key = record.base .. 'members:' .. record.room
    local members = not record.fields.rough and call('GET', key)
    for _, viewer in ipairs(members and record.replaced or {}) do
      local first, last = string.find(members, digest_of(record.room, viewer), 1, true)
      if first and last % records.DIGEST == 0 then
        members = string.sub(members, 1, first - 1) .. string.sub(members, last + 1)
        call('SET', key, members, 'KEEPTTL')
        events.for_archiver('replaced', viewer, record.room)
        -- A repair that is under way would put the old list back.
        records.outdate_repairs(record)
      end
    end
  end

  local function count_in_show(record)
    local room, members = record.room, nil
    for i = 1, record.fields.kept and 0 or #record.viewers do
      if not is_guest(record.viewers[i]) then set(record, 'kept', 1) end
    end
    local grew = add_to_sketch(record.base .. 'crowd:' .. room, record.viewers)
    if not record.fields.rough then
      local known = record.fields.total and call('GET', record.base .. 'members:' .. room) or ''
      local added, seen = {}, {}
      for _, viewer in ipairs(record.viewers) do
        local digest = digest_of(room, viewer)
        if not seen[digest] and not string.find(known, digest, 1, true) then
          added[#added + 1], seen[digest] = digest, true
        end
      end
      if #added == 0 then return end
      members = known .. table.concat(added)
      call('APPEND', record.base .. 'members:' .. room, table.concat(added))
      record.renew = record.renew or known == ''
    elseif not grew then
      return
    end
    records.part(record)
    records.recount(record, members)
  end

  local function count_in_day(record, key, items)
    if items and add_to_sketch(key, items) then
      call('PEXPIRE', key, sketch_kept)
      records.part(record)
    end
  end

  -- Extend the keys' expiry. This runs at least once on each day of use, so a record outlasts its
  -- last use by the retention period.
  local function renew(record, kept)
    call('PEXPIRE', record.key, kept)
    if record.fields.total then
      call('PEXPIRE', record.base .. 'members:' .. record.room, kept)
      call('PEXPIRE', record.base .. 'crowd:' .. record.room, kept)
    end
    local key = record.base .. 'audiences'
    call('ZADD', key, digits(meta.day), record.room)
    local gone = call('ZCOUNT', key, '-inf', digits(meta.day - config.retention / DAY - 3))
    if gone > 0 then call('ZREMRANGEBYRANK', key, '0', digits(math.min(gone, TRIM) - 1)) end
    call('PEXPIRE', key, kept)
  end

  function records.save()
    local kept = digits(records.KEPT)
    for _, record in ipairs(order) do
      if record.replaced then remove_from_show(record) end
      if record.viewers then count_in_show(record) end
      if config.archive and (record.viewers or record.page_viewers or record.addresses) then
        local viewers, addresses = records.sketch_keys(record, digits(meta.day))
        count_in_day(record, viewers, record.viewers)
        count_in_day(record, viewers, record.page_viewers)
        count_in_day(record, addresses, record.addresses)
      end
      local flat = {}
      for field in pairs(record.changed) do append_pair(flat, field, record.fields[field]) end
      call_on_all('HSET', record.key, flat)
      if record.renew then renew(record, kept) end
      if record.is_newly_unarchived then call('PEXPIRE', record.base .. 'unarchived', kept) end
    end
  end
end
