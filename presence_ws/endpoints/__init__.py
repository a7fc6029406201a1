"""Puts the features together, as the two kinds of socket and the HTTP apps."""
