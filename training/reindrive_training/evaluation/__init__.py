"""Scoring a generator (paper, 4.3): `protocols` for edited drives, and `held_out` against recorded frames."""
