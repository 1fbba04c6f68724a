"""The server behind `reindrive serve`."""
