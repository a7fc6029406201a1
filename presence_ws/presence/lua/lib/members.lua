-- Keeps the list of a room's members (member_list.lua) equal to the users in the room's set.
--
-- member_checks  sorted set  room -> when its list is next checked, on the shard's clock
-- member_news    sorted set  room \n user -> the shard's version when their place or state changed,
--                            for the latest few whom another node holds (see member_rows.lua)
--
-- A node of the first release, or one with another --members-room, changes a room's set and not its
-- list. The next call to open the list sees that by the fingerprint, and repairs it by scanning
-- both. Checks find the rooms that no call opens; they are no timers, since such a node would drop
-- those. Each check also prolongs the keys, which expire once no node keeps lists any more.
--#include member_list
--#include timers

local members = modules.define(function(members)
  local CHECK_GAP, KEPT = 600000, digits(DAY)
  local CHECKS_PER_CALL, NEWS_KEPT = '20', 200
  local SCAN_PAGE, SCAN_GAP = 250, 100
  local scan_budget = 1000  -- entries, for the whole call
  local checks, news = base .. 'member_checks', base .. 'member_news'
  local lists, order = {}, {}
  members.changed = {}  -- rooms whose list looks different after this call

  -- The user is to be compared with the room's set before their record is next used.
  local function mark(list, user)
    if sub(user, 1, 6) ~= 'guest:' and not list.is_marked[user] then
      list.marked[#list.marked + 1], list.is_marked[user] = user, true
    end
  end

  local function as_shown(record)
    return table.concat(
      {record.since, record.info or '', record.state or '', member_list.status(record)}, '\n')
  end

  local function load_records(list, users)
    local missing = {}
    for _, user in ipairs(users) do
      if not list.before[user] then missing[#missing + 1] = user end
    end
    local texts = call_on_all('HMGET', base .. 'details:' .. list.room, missing)
    for i, user in ipairs(missing) do
      local record = texts[i] and cjson.decode(texts[i])
      list.users[#list.users + 1], list.records[user] = user, record
      list.before[user] = record
        and {text = texts[i], shown = as_shown(record), since = record.since, state = record.state}
        or {}
    end
  end

  -- Whoever has left loses their record, and whoever has arrived gets a new one.
  local function compare_marked(list)
    local users = list.marked
    if #users == 0 then return end
    list.marked, list.is_marked = {}, {}
    load_records(list, users)
    local stamps = call('ZMSCORE', base .. 'room:' .. list.room, unpack(users))
    for i, user in ipairs(users) do
      local arrived, record = stamps[i] and digits(stamps[i] + 0), list.records[user]
      if not (record and record.arrived == arrived) then
        list.records[user] = arrived and {arrived = arrived, since = arrived, holders = {}}
      end
    end
  end

  -- Go on with a repair: first through the list, then through the room's set.
  local function scan(list)
    local summary = list.summary
    while summary.scanning and scan_budget > 0 do
      local page = call('ZRANGE', base .. summary.scanning .. ':' .. list.room, '(' .. summary.after,
        '+inf', 'BYSCORE', 'LIMIT', '0', digits(SCAN_PAGE), 'WITHSCORES')
      for i = 1, #page, 2 do mark(list, page[i]) end
      scan_budget = scan_budget - #page / 2 - 1
      if #page == 2 * SCAN_PAGE then
        summary.after = page[#page]
      elseif summary.scanning == 'listed' then
        summary.scanning, summary.after = 'room', '0'
      elseif summary.again then
        summary.scanning, summary.after, summary.again = 'listed', '0', nil
      else
        summary.scanning, summary.after, list.is_changed = nil, nil, true
      end
    end
  end

  -- A list must be opened before this call changes its room's set.
  local function open(room)
    if lists[room] then return lists[room] end
    local summary, text, is_in_step = member_list.summary(room)
    local list = {
      room = room, summary = summary, summary_text = text, is_edited = not is_in_step,
      marked = {}, is_marked = {}, users = {}, records = {}, before = {},
    }
    lists[room], order[#order + 1] = list, list
    if not is_in_step and summary.scanning then
      summary.again = true
    elseif not is_in_step then
      summary.scanning, summary.after = 'listed', '0'
      scan(list)
    end
    return list
  end

  -- The viewer may be about to enter or leave the room, or their record is about to be used.
  function members.recheck(room, viewer)
    if not member_list.shows(room) then return end
    local list = open(room)
    list.is_edited = true
    mark(list, viewer)
  end

  -- These room-side holds are about to gain or lose a holder.
  function members.expect_changes(holds)
    for i = 1, #holds do members.recheck(split(holds[i], 2)) end
  end

  -- The record of a hold's viewer, if they are a member. Changes to it are saved.
  function members.record(hold)
    local room, user = split(hold, 2)
    if not (lists[room] and lists[room].before[user]) then members.recheck(room, user) end
    if not lists[room] then return nil end
    compare_marked(lists[room])
    return lists[room].records[user]
  end

  function members.update(holder, hold, weight)
    local record = members.record(hold)
    if record then record.holders[holder] = weight end
  end

  -- Repair the room's list, if it has one that needs it.
  function members.check(room)
    if member_list.shows(room) then open(room) end
  end

  function members.run_checks()
    local due = call('ZRANGE', checks, '-inf', digits(meta.clock), 'BYSCORE', 'LIMIT', '0',
      CHECKS_PER_CALL)
    call_on_all('ZREM', checks, due)
    for _, room in ipairs(due) do
      local list = open(room)
      list.is_edited, list.was_due = true, true
      scan(list)
    end
    meta.members_due = to_number(call('ZRANGE', checks, '0', '0', 'WITHSCORES')[2])
  end

  -- Called after shard.commit(), with {room, size} for lists that were checked before it.
  function members.read_windows(windows)
    local read = {}
    for i, window in ipairs(windows) do
      local room, size = unpack(window)
      read[i] = member_list.read(room, '+inf', size, not lists[room].summary.scanning)
    end
    return read
  end

  local function check_later(room, delay)
    local due = meta.clock + delay
    call('ZADD', checks, 'LT', digits(due), room)
    call('PEXPIRE', checks, KEPT)
    if meta.members_due == 0 or due < meta.members_due then meta.members_due = due end
  end

  local function is_held_elsewhere(record)
    for holder in pairs(record.holders) do
      if holder ~= request.lease and holder ~= TIMER.GRACE_ENDS then return true end
    end
    return false
  end

  -- The list has changed, so this call ends with the next version.
  local function share(room, users)
    meta.members_shared = meta.version + 1
    local rows = {}
    for _, user in ipairs(users) do
      append_pair(rows, digits(meta.members_shared), room .. '\n' .. user)
    end
    call('ZADD', news, unpack(rows))
    call('ZREMRANGEBYRANK', news, '0', digits(-NEWS_KEPT - 1))
    call('PEXPIRE', news, KEPT)
  end

  local function remove(list, users)
    local room, names = list.room, {}
    for i, user in ipairs(users) do names[i] = room .. '\n' .. user end
    if call('ZREM', base .. 'listed:' .. room, unpack(users)) > 0 then list.is_changed = true end
    call('HDEL', base .. 'details:' .. room, unpack(users))
    if meta.members_shared > 0 then call('ZREM', news, unpack(names)) end
  end

  -- True if it wrote any.
  local function save_records(list)
    local room, places, texts, shared, gone = list.room, {}, {}, {}, {}
    for _, user in ipairs(list.users) do
      local record, before = list.records[user], list.before[user]
      if record then
        member_list.prune_holders(room, user, record)
        local text, has_moved = cjson.encode(record), record.since ~= before.since
        if text ~= before.text then append_pair(texts, user, text) end
        if has_moved then append_pair(places, record.since, user) end
        if as_shown(record) ~= before.shown then list.is_changed = true end
        local is_news = before.text and (has_moved or record.state ~= before.state)
        if is_news and is_held_elsewhere(record) then shared[#shared + 1] = user end
      else
        gone[#gone + 1] = user
      end
    end
    call_on_all('ZADD', base .. 'listed:' .. room, places)
    call_on_all('HSET', base .. 'details:' .. room, texts)
    if #gone > 0 then remove(list, gone) end
    if #shared > 0 then share(room, shared) end
    return #texts > 0
  end

  local function save(list)
    local room, summary = list.room, list.summary
    local places, details = base .. 'listed:' .. room, base .. 'details:' .. room
    compare_marked(list)
    local has_written = save_records(list)
    summary.fingerprint = member_list.fingerprint(room)
    if not summary.fingerprint then
      summary.scanning = nil
      if call('UNLINK', places) == 1 then list.is_changed = true end
      call('UNLINK', details)
      call('ZREM', checks, room)
      return
    end
    local text = cjson.encode(summary)
    if text ~= list.summary_text then call('HSET', details, member_list.SUMMARY, text) end
    local needs_check = summary.scanning or list.was_due or not list.summary_text
    if needs_check then check_later(room, summary.scanning and SCAN_GAP or CHECK_GAP) end
    if needs_check or has_written then
      call('PEXPIRE', places, KEPT)
      call('PEXPIRE', details, KEPT)
    end
  end

  function members.save()
    for _, list in ipairs(order) do
      if list.is_edited then save(list) end
      if list.is_changed then
        members.changed[#members.changed + 1] = list.room
        shard.touch(list.room)
      end
    end
  end
end)

table.insert(shard.before_commit, function()
  if modules.is_loaded(members) then members.save() end
end)
