"""Fit the Gaussians, and the images' poses and exposures, to everything that a scene recorded."""
