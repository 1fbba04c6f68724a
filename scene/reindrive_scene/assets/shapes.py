"""The built-in models that can be asked for by name."""

from reindrive_scene.assets.hull import MORE_STYLES, STYLES
from reindrive_scene.geometry import Size
from reindrive_scene.state import USUAL_SIZE, Kind

BUILT_IN = "built-in"
BODIES = STYLES | MORE_STYLES
SHAPES: dict[str, tuple[Kind, Size]] = {
    **{name: (style.kinds[0], style.size) for name, style in BODIES.items()},
    "child": (Kind.PEDESTRIAN, (0.42, 0.42, 1.2)),
    "adult": (Kind.PEDESTRIAN, USUAL_SIZE[Kind.PEDESTRIAN]),
    "elder": (Kind.PEDESTRIAN, (0.6, 0.6, 1.66)),
    "cone": (Kind.OBSTACLE, (0.4, 0.4, 0.72)),
    "barrel": (Kind.OBSTACLE, (0.58, 0.58, 1.0)),
    "barrier": (Kind.OBSTACLE, (0.55, 2.0, 0.85)),
    "crate": (Kind.OBSTACLE, (0.6, 0.6, 0.55)),
}
"""With the class and size that each usually has."""
