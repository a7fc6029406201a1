-- Some node has viewers and cannot reach this group. Every other node marks its counts for a while.
--#include changes

changes.is_for_all = meta.late_until <= meta.clock
meta.late_until = meta.clock + config.lease
group.commit()
return 'true'
