"""Recorded drives as clips to learn from."""
