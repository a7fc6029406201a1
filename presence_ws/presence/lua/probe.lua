-- Changes nothing, and fails wherever a script that writes to the shard would.
--#include server

server.info('server')
return 1
