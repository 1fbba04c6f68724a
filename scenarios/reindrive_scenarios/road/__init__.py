"""Plane geometry on a scene's road: its line, its free space, its traffic, and motion planned on it."""
