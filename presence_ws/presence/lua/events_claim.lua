-- Take a claim without reading any events.
--
-- request  consumer, token, claim (milliseconds)
-- result   whether it was free
--#include base

local claim = base .. 'claim:' .. request.consumer
return call('SET', claim, request.token, 'NX', 'PX', digits(request.claim)) and 'true' or 'false'
