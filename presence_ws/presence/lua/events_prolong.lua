-- Keep a claim on a shard's events. One that has lapsed stays lapsed.
--
-- request  consumer, token, claim (milliseconds), epoch (in which its page was read, or '')
-- result   whether the claim is good, and the page may still be sent
--#include base

local claim = base .. 'claim:' .. request.consumer
local is_held = call('GET', claim) == request.token
if is_held then call('PEXPIRE', claim, digits(request.claim)) end

-- The page is from before a loss, and may be on its way to the receiver. Its claim may be lost too,
-- so this is what keeps the reset, and the events that wait for the reset, from overtaking it.
if request.epoch ~= '' and request.epoch ~= call('HGET', KEYS[1], 'epoch') then
  call('SET', base .. 'straggler:' .. request.consumer, '1', 'PX', digits(2 * config.renewal))
  return 'false'
end
return is_held and 'true' or 'false'
