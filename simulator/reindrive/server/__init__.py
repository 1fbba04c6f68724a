"""The server behind `reindrive serve`."""

from reindrive.server.serving import make_keys, serve

__all__ = ["make_keys", "serve"]
