"""What presence-ws keeps in Redis: keys, Lua scripts, and the calls that run them."""
