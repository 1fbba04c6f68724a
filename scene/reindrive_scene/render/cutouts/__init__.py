"""Actors cut out of the recorded images, to be shown somewhere else."""
