"""A live-room presence server.

The public interface is the command line, the socket, the HTTP API and the webhooks.
Every module in this package is internal.
"""

__version__ = "0.3.0"
__all__ = ["__version__"]
