"""The plugin for CARLA, ScenarioRunner and the Leaderboard. It needs the `carla` client."""

from reindrive_bridge.plugin.world import SceneWorld

__all__ = ["SceneWorld"]
