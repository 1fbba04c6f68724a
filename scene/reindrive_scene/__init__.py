"""Geometry, driving logs, scenes and the conditions rendered from them."""
