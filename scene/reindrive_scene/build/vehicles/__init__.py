"""Recorded vehicles made whole: a body fitted to their points, and painted from their images."""
