"""Everything that says where the actors are: OpenSCENARIO, CARLA recordings, edits and corner cases."""
