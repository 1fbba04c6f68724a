"""The light that an actor has where it stands, judged by the ground round it."""

from functools import cached_property, lru_cache

import numpy as np

from reindrive_scene.cloud import CHUNK_SIDE, Cloud
from reindrive_scene.geometry import Array
from reindrive_scene.render.sun import Sun
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState
from reindrive_scene.tracks import RecordedActor

_IN_SHADE, _IN_SUN = 0.68, 1.05
"""The light on an actor, as a share of what the scene's vehicles have on average."""
_USUAL_SUNSHINE = 0.7
_FOLLOWS_GROUND = 0.6
"""With no known sun, the power of the ground's brightness that is put down to light, and not to its surface."""
_MOST_TINT = 0.12
_PLACES = 12


class Daylight:
    def __init__(self, scene: Scene, sun: Sun | None) -> None:
        self._scene, self.sun = scene, sun
        self._at = lru_cache(1024)(self._light_at)
        self.in_photographs = lru_cache(64)(self._in_photographs)

    @property
    def usual(self) -> Array:
        return np.full(3, _share(_USUAL_SUNSHINE) if self.sun else 1.0)

    def on(self, actor: ActorState) -> Array:
        """Red, green and blue, as shares of what the scene's vehicles have on average."""
        return self._at(*_spot(actor))[0]

    def sunshine(self, actor: ActorState) -> float:
        """How sunlit the ground is round it. Where that was not seen, it is taken to be mostly so."""
        return self._at(*_spot(actor))[1]

    def _light_at(self, x: float, y: float, z: float, radius: float) -> tuple[Array, float]:
        colours, weights = _ground_at(self._scene.cloud, np.array([x, y, z]), radius)
        if self.sun:
            sunlit = weights @ np.interp(colours.mean(axis=1), self.sun.road_levels, (0, 1))
            sunshine = float((sunlit + _USUAL_SUNSHINE) / (weights.sum() + 1))
            return np.full(3, _share(sunshine)), sunshine
        ratios = ((weights @ colours + self._lit_road) / (weights.sum() + 1) / self._lit_road) ** _FOLLOWS_GROUND
        # Shade is bluer than sunlight. Any other tint is that of grass or brick.
        blue = np.clip(0.5 * np.log(ratios[2] / ratios[0]), -_MOST_TINT, _MOST_TINT)
        return np.clip(ratios.mean(), _IN_SHADE, _IN_SUN) * (1 + blue * np.array([-1, 0, 1])), 0.0

    def _in_photographs(self, recorded: RecordedActor | None) -> Array:
        if recorded is None or self._scene.actors.get(recorded.id) is not recorded:
            return self.usual
        times = recorded.times[:: len(recorded.times) // 5 + 1]
        return np.mean([self.on(recorded.state_at(time)) for time in times.tolist()], axis=0)

    @cached_property
    def _lit_road(self) -> Array:
        """The colour of the brighter road along the drive."""
        scene, found = self._scene, []
        for time in np.linspace(scene.times[0], scene.times[-1], _PLACES).tolist():
            colours, weights = _ground_at(scene.cloud, (scene.state_at(time).world_from_ego @ (10, 0, 0, 1))[:3], 2)
            if weights.sum() > 1:
                found.append(weights @ colours / weights.sum())
        found.sort(key=np.sum)
        return np.mean(found[len(found) // 2 :], axis=0) + 1 if found else np.full(3, 128.0)


def _spot(actor: ActorState) -> tuple[float, ...]:
    return *actor.world_from_actor[:3, 3].tolist(), max(*actor.size[:2], 1.0) / 2


def _share(sunshine: float) -> float:
    return _IN_SHADE + sunshine * (_IN_SUN - _IN_SHADE)


def _ground_at(cloud: Cloud, position: Array, radius: float) -> tuple[Array, Array]:
    """The colours of the ground's points within twice the radius, and their weights."""
    reach = 2 * radius + CHUNK_SIDE / 2
    chunks = cloud.chunks[slice(*cloud.chunks["centre"][:, 0].searchsorted(position[0] + np.array([-reach, reach])))]
    near = chunks[(chunks["is_ground"] > 0) & (np.abs(chunks["centre"] - position).max(axis=1) < reach)]
    runs = (
        cloud.points[start : start + count] for start, count in zip(near["start"], near["counts"][:, 3], strict=True)
    )
    points = np.concatenate([cloud.points[:0], *runs])
    apart = np.linalg.norm(points["xyz"] - position, axis=1) / (2 * radius)
    weights = np.maximum(1 - apart**2, 0) ** 2 * points["coloured"]
    return points["rgb"][weights > 0], weights[weights > 0]
