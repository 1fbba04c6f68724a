"""Generators: conditions in, pixels out."""
