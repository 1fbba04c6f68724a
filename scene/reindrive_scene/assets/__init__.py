"""What actors are drawn with: meshes, the built-in models, and the store of a scene's own."""
