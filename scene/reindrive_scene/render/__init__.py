"""What sensors see of a scene, and every kernel that draws it."""
