"""Fitting a scenario to a recorded street."""
