"""What whole pages cost and how soon they are right: lobbies, members and friends."""
