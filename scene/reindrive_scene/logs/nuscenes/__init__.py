"""nuScenes in its own layout, without the devkit."""
