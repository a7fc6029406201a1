"""Whether users are online, for those who watch them."""
