"""Makes any triangles fit to draw: small, two-sided, with their creases kept, and at three levels of detail."""

from dataclasses import dataclass

import numpy as np

from reindrive_scene.assets.mesh import Mesh
from reindrive_scene.geometry import Array, unit

_LONGEST_EDGE = 0.6
"""Metres. The rasteriser neither clips a triangle nor bends it with the lens."""
_MOST_SPLIT = 200_000
_MOST_DRAWN = 60_000
_CELLS = (0.0005, 0.03, 0.1)
"""Metres within which corners merge, at each level of detail."""
_CREASE = np.cos(np.radians(32))


@dataclass(frozen=True, eq=False)
class Soup:
    corners: Array
    """(T, 3, 3), in metres."""
    uv: Array
    charts: Array

    def levels(self) -> list[Mesh]:
        small, finest = self._split(), _CELLS[0]
        while len((fine := small._merged(finest)).charts) > _MOST_DRAWN:
            finest = max(2 * finest, 0.004)
        coarser = [fine._merged(cell) for cell in _CELLS if cell > finest]
        return [each._mesh() for each in (fine, *coarser) if len(each.charts)]

    def _split(self) -> "Soup":
        """With each long triangle halved across its longest edge, again and again."""
        corners, charts, done = np.dstack([self.corners, self.uv]), self.charts, []
        while len(charts):
            lengths = np.linalg.norm(np.roll(corners, -1, axis=1)[..., :3] - corners[..., :3], axis=2)
            long = lengths.max(axis=1) > _LONGEST_EDGE
            long &= long.sum() < _MOST_SPLIT
            done.append((corners[~long], charts[~long]))
            order = (lengths[long].argmax(axis=1)[:, None] + np.arange(3)) % 3
            a, b, c = np.take_along_axis(corners[long], order[..., None], axis=1).swapaxes(0, 1)
            corners = np.vstack([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])
            charts = np.tile(charts[long], 2)
        corners, charts = map(np.concatenate, zip(*done, strict=True))
        return Soup(corners[..., :3], corners[..., 3:], charts)

    def _merged(self, cell: float) -> "Soup":
        """With the corners in each cell moved to their mean, and without the triangles that this flattens."""
        points = self.corners.reshape(-1, 3)
        groups = _groups(np.floor(points / cell))
        means = np.stack([np.bincount(groups, axis) for axis in points.T], axis=1) / np.bincount(groups)[:, None]
        triangles = groups.reshape(-1, 3)
        kept = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
        return Soup(means[triangles[kept]], self.uv[kept], self.charts[kept])

    def _mesh(self) -> Mesh:
        a, b, c = self.corners.swapaxes(0, 1)
        points, normals = self.corners.reshape(-1, 3), np.repeat(np.cross(b - a, c - a), 3, axis=0)
        places = _groups(points / 1e-5)
        smooth = unit(np.stack([np.bincount(places, axis) for axis in normals.T], axis=1))[places]
        # A corner that leans far from the mean of those at its place gets a vertex of its own.
        creased = np.sum(unit(normals) * smooth, axis=1) < _CREASE
        numbers = _groups(np.column_stack([places, np.rint(1.5 * unit(normals)) * creased[:, None]]))
        vertices = np.empty((numbers.max() + 1, 3), np.float32)
        vertices[numbers] = points
        # Few files wind all their triangles one way, so each is there both ways round.
        triangles = numbers.reshape(-1, 3).astype(np.int32)
        return Mesh(
            vertices=np.vstack([vertices, vertices])[None],
            triangles=np.vstack([triangles, triangles[:, ::-1] + np.int32(len(vertices))]),
            uv=np.vstack([self.uv, self.uv[:, ::-1]]).astype(np.float32),
            charts=np.tile(self.charts, 2),
        )


def _groups(rows: Array) -> Array:
    """A number for each row, counted from 0, which rows of the same whole numbers share."""
    whole = rows.astype(np.int64)
    whole -= whole.min(axis=0, initial=0)
    numbers = np.zeros(len(rows), np.int64)
    for column in whole.T:
        numbers = np.unique(numbers * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    return numbers
