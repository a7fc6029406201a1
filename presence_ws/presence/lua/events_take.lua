-- Claim a shard's events for one consumer, and read a page of them. See stream.take.
--#include stream

return {(stream.take())}
