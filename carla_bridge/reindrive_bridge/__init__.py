"""The ZeroMQ protocol, its client, and the plugin for CARLA."""
