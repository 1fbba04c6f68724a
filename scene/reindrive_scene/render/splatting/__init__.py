"""The rasteriser of Gaussians, which both drawing and fitting use."""
