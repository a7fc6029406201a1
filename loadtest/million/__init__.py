"""The store's own code under a crowd that has no sockets."""
