-- One browser is one viewer, even while it signs in, signs out or changes account.
--
-- A browser is known by its guest id, which it sends beside any token. Its new id takes the place
-- of the old one at once, where the grace period would count both.
--
-- browsers  hash  room \n guest -> the user who left from that browser within the grace period
--#include figures
--#include holds

local sign_in = modules.define(function(sign_in)
  local browsers = base .. 'browsers'

  local function note_departures(departures)
    for _, row in ipairs(departures) do
      call('HSET', browsers, row[1], row[2])
      timers.set(TIMER.FORGET_BROWSER .. row[1], config.grace)
    end
    if #departures > 0 then call('PEXPIRE', browsers, digits(config.grace + config.lease)) end
  end

  -- An entry can lose its timer: a node of the first release drops kinds that it does not know.
  -- So each one that ends takes such strays with it, and the key expires when nobody leaves.
  timers.handlers[TIMER.FORGET_BROWSER] = function(browser)
    call('HDEL', browsers, browser)
    for _, other in ipairs(call('HRANDFIELD', browsers, '2')) do
      if not timers.exists(TIMER.FORGET_BROWSER .. other) then call('HDEL', browsers, other) end
    end
  end

  -- Each browser that the batch shows in a room, and the viewer that it is now.
  local function browsers_in(batch)
    local names, viewers = {}, {}
    local function add(hold, viewer)
      if string.find(hold, '^r.-\nguest:') then
        names[#names + 1] = string.sub(hold, 2)
        viewers[#names] = viewer or select(2, split(hold))
      end
    end
    for i, hold in ipairs(batch.holds or {}) do
      if batch.weights[i] ~= '0' then add(hold) end
    end
    for _, beat in ipairs(batch.beats or {}) do
      if beat[2] > 0 then add(beat[1]) end
    end
    for _, row in ipairs(batch.replaced or {}) do add(row[1], row[2]) end
    return names, viewers
  end

  -- Runs after the batch's holds and beats. Returns {room, user, successor} for each user who was
  -- replaced here, since the node must tell that user's own shard.
  function sign_in.apply(batch)
    for _, row in ipairs(batch.replaced or {}) do
      local room, guest = string.match(row[1], '^r(.-)\n(guest:.*)')
      if room then figures.signed_in(room, guest, row[2]) end
      holds.replace(row[1], string.find(row[1], '\nguest:', 1, true))
    end
    note_departures(batch.browsers or {})
    local replaced = {}
    local arrivals = batch.holds or batch.beats or batch.replaced
    if not arrivals or call('EXISTS', browsers) == 0 then return replaced end
    local names, viewers = browsers_in(batch)
    for i, user in ipairs(#names > 0 and call('HMGET', browsers, unpack(names)) or {}) do
      if user and user ~= viewers[i] then
        local room = split(names[i])
        local hold = ROOM_SIDE .. room .. '\n' .. user
        call('HDEL', browsers, names[i])
        -- This browser has said goodbye, so beats that go on are another device's.
        if not holds.is_beating(hold) then
          holds.replace(hold)
          replaced[#replaced + 1] = {room, user, viewers[i]}
        end
      end
    end
    return replaced
  end
end)
