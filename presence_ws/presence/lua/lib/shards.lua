-- The shard of a room or a viewer, as in core/ids.py.
--#include base

-- Requests say it for the names that they bring, since Lua is slow to work it out.
local known_shards = {}

local function shard_of(name)
  if FIRST_SHARD == LAST_SHARD then return FIRST_SHARD end
  local shard = known_shards[name]
  if shard then return shard end

  local CRC32_OF_NIBBLE = {
    [0] = 0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4, 0x4db26158,
    0x5005713c, 0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c, 0x9b64c2b0, 0x86d3d2d4, 0xa00ae278,
    0xbdbdf21c,
  }
  local xor, shift, crc = bit.bxor, bit.rshift, -1
  for i = 1, #name do
    crc = xor(crc, string.byte(name, i))
    crc = xor(shift(crc, 4), CRC32_OF_NIBBLE[crc % 16])
    crc = xor(shift(crc, 4), CRC32_OF_NIBBLE[crc % 16])
  end
  known_shards[name] = bit.bnot(crc) % config.group_size
  return known_shards[name]
end
