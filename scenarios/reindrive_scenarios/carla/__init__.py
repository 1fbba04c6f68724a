"""CARLA's blueprints, recordings and towns."""
