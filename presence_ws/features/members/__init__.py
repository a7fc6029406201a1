"""The users in a room, with their info and state."""
