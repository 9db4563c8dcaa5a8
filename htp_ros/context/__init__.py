"""The scene context: the map's walls, and the routes learned from observed tracks."""
