"""A player for OpenSCENARIO XML 1.0 to 1.3. Its public face is `reindrive_scenarios.playback`."""
