-- Whether a viewer of this shard was erased within the last day.
--
-- request  viewer
--#include erased

return erased.has(request.viewer) and 'true' or 'false'
