"""The viewers' protocols, socket and HTTP: authentication, limits and messages."""
