"""The model that says which of two crops shows the better vehicle (paper, 3.2.2)."""
