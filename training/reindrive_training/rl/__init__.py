"""Post-training on corner cases, by DiffusionNFT with pairwise rewards (paper, 3.2)."""
