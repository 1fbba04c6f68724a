"""Generators with gradients, as the three stages see them."""
