-- Whether a viewer of this shard was erased within the last day.
--
-- request  viewer
--#include erased

return erased.after(request.viewer, 0) and 'true' or 'false'
