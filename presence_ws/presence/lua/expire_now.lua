-- End the heartbeats and grace periods of some holds now, as a kick needs to.
--
-- request  holds
--#include holds

for _, hold in ipairs(request.holds) do holds.expire_now(hold) end
shard.commit()
return 'true'
