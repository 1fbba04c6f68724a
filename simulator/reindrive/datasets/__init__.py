"""Labelled datasets: a clip is written for each run of a job, and the clips are then exported together."""
