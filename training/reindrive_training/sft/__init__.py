"""Supervised fine-tuning of the generator, and its augmentations."""
