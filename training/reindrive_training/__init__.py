"""Models that judge frames."""
