"""A staging as OpenSCENARIO and OpenDRIVE files."""
