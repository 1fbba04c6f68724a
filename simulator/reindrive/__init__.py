"""A driving simulator that sees like a real camera."""
