"""Edits and corner cases, turned into planned motion."""
