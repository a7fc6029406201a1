-- The log of changes. An entry says only what changed, and nodes that care then read it. An entry
-- stays for a lease at least. Whoever is further behind than that reads everything again.
--
-- changes  sorted set  a letter for the kind, and a name -> the version of its last change
--
-- meta  version: of the last entry; trimmed: entries up to this version are gone
--       trim_to: the version a lease ago, or more; trim_next, trim_due: the next, and from when
--#include group

-- A room's figures, and a user's status or time of leaving. Features add other kinds.
local ROOM_CHANGED, STATUS_CHANGED = 'r', 'u'

local changes = {
  readers = {},  -- kind -> function(name, argument), which gives the present value
  is_for_all = false,  -- every node should call, whatever it follows
}
do
  local PAGE, TRIM, NAMES_PER_NOTIFICATION = 1000, 2000, 50
  local key = home .. 'changes'
  local noted, is_noted = {}, {}

  function changes.note(kind, name)
    local entry = kind .. name
    if not is_noted[entry] then is_noted[entry], noted[#noted + 1] = true, entry end
  end

  -- For a notice that no longer holds, and that a node must not act on if it reads late.
  function changes.withdraw(kind, name)
    is_noted[kind .. name] = nil
    call('ZREM', key, kind .. name)
  end

  -- Whether the calling node has yet to read that notice.
  function changes.is_unread(kind, name)
    return to_number(call('ZSCORE', key, kind .. name)) > request.version
  end

  -- A page of the entries after a version, and the version that it reaches. Call after the commit.
  function changes.since(version)
    if version >= meta.version then return NONE, meta.version end
    local page = call('ZRANGE', key, '(' .. digits(version), '+inf', 'BYSCORE',
      'LIMIT', '0', digits(PAGE))
    return page, #page == PAGE and call('ZSCORE', key, page[PAGE]) + 0 or meta.version
  end

  local function trim()
    if meta.trim_due <= meta.clock and meta.trimmed < meta.version then
      meta.trim_to, meta.trim_next = meta.trim_next, meta.version
      meta.trim_due = meta.clock + config.lease
    end
    if meta.trimmed < meta.trim_to then
      meta.trimmed = math.min(meta.trim_to, meta.trimmed + TRIM)
      call('ZREMRANGEBYSCORE', key, '-inf', digits(meta.trimmed))
    end
  end

  table.insert(group.before_commit, function()
    trim()
    local rows, version = {}, meta.version
    for _, entry in ipairs(noted) do
      if is_noted[entry] then
        version = version + 1
        append_pair(rows, digits(version), entry)
      end
    end
    meta.version = version
    call_on_all('ZADD', key, rows)

    if #noted == 0 and not changes.is_for_all then return end
    if request.lease and call('ZCARD', home .. 'leases') == 1 then return end  -- nobody to tell
    local is_short = #noted <= NAMES_PER_NOTIFICATION and not changes.is_for_all
    -- A name may hold newlines, and never a tab.
    group.notify(is_short and '\t' .. table.concat(noted, '\t'))
  end)
end
