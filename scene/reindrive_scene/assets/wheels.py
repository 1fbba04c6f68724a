"""A vehicle whose wheels turn and steer in their wells."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from reindrive_scene.assets.hull import SIDE, TREAD, WHEEL_VERTICES, Hull
from reindrive_scene.assets.mesh import ActorModel
from reindrive_scene.assets.procedural_texture import wheel_face
from reindrive_scene.geometry import Array, pose

_WELL_DEPTH = 0.26
_FLANK_STEP = 0.14
"""Metres between the body's vertices, which must be close enough to make a round well."""


@dataclass(frozen=True, eq=False)
class RollingModel:
    model: ActorModel
    vertices: Array
    """With the wells pushed in. The mesh's own are not, so that the panels keep their normals."""
    hubs: Array
    """(4, 3), rear ones first."""

    @classmethod
    def of(cls, model: ActorModel) -> "RollingModel | None":
        """None for a model that is no hull."""
        hull = Hull.from_mesh(model.levels[0])
        if hull is None:
            return None
        mesh = hull.mesh(flank_steps=max(int((hull.size[0] - 1) / _FLANK_STEP), 2))
        vertices, first = mesh.vertices[0].copy(), mesh.vertices.shape[1] - 4 * WHEEL_VERTICES
        hubs, radius = vertices[first:].reshape(4, -1, 3).mean(axis=1), hull.wheel
        body, inner = vertices[:first], max(hull.size[1] / 2 - _WELL_DEPTH, 0)
        in_well = hull.from_hub(body) < radius - 0.03
        body[in_well, 1] = np.clip(body[in_well, 1], -inner, inner)

        # A wheel in a photograph is never quite on its axle and would wobble, so a painted one takes its place.
        outer = (mesh.triangles[:, 0] >= first) & (mesh.charts == SIDE)
        corners = mesh.triangles[outer]
        uv = mesh.uv.copy()
        uv[outer] = (vertices[corners] - hubs[(corners - first) // WHEEL_VERTICES])[..., ::2] / (2 * radius) + 0.5
        side, face = model.images[SIDE].copy(), wheel_face(hull)
        z, x = (np.indices(side.shape[:2]) + 0.5) / np.reshape(side.shape[:2], (2, 1, 1))
        away = hull.from_hub(np.dstack([(x - 0.5) * hull.size[0], 0 * x, z * hull.size[2]]))
        if (rim := away < 0.6 * radius).any():
            quarter = len(face) // 4
            face[..., :3] *= np.minimum(
                side[rim, :3].mean(axis=0) / face[quarter:-quarter, quarter:-quarter, :3].mean(), 1.3
            )
        well = model.images[TREAD][0, 0] // 2
        if model.photographed and (away < radius).any():
            # They take on the softness and the flare of the picture that they stand in.
            well[:3] = np.percentile(side[away < radius, :3], 15, axis=0)
            face[..., :3] = np.maximum(cv2.GaussianBlur(face[..., :3], (0, 0), 1.5), well[:3])
        side[away < radius] = well
        mesh = replace(mesh, uv=uv, charts=np.where(outer, np.int32(TREAD + 1), mesh.charts))
        images = [side, *model.images[SIDE + 1 : TREAD + 1], np.clip(face, 0, 255).astype(np.uint8)]
        return cls(replace(model, levels=[mesh], images=images), vertices, hubs)

    def posed(self, metres: float, steering: float) -> tuple[Array, Array]:
        """Its vertices and normals, once it has rolled this far."""
        vertices, normals = self.vertices.copy(), self.model.levels[0].normals[0].copy()
        for number, hub in enumerate(self.hubs):
            turn = pose(yaw=steering * (number > 1), pitch=metres / float(hub[2]))[:3, :3].T
            start = len(vertices) - (4 - number) * WHEEL_VERTICES
            own = slice(start, start + WHEEL_VERTICES)
            vertices[own], normals[own] = (vertices[own] - hub) @ turn + hub, normals[own] @ turn
        return vertices, normals
