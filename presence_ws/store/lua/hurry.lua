-- End the heartbeats and grace periods of some holds. No socket is there to end them by closing.
--
-- request  holds
--#include holds

for _, hold in ipairs(request.holds) do holds.hurry(hold) end
shard.commit()
return 'true'
