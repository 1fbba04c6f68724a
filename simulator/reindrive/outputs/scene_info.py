"""What a scene holds."""

from typing import Any

import numpy as np

from reindrive_scene.gaussians import OPACITY
from reindrive_scene.geometry import invert
from reindrive_scene.scene import Scene
from reindrive_scene.tracks import distances_and_speeds


def describe_scene(scene: Scene) -> dict[str, Any]:
    """Ready for JSON. An actor's `ahead` and `left` are from the ego, at the first `time` at which it has a box."""
    actors = []
    for actor in scene.actors.values():
        ahead, left = (invert(scene.world_from_ego[actor.frames[0]]) @ actor.world_from_actor[0])[:2, 3]
        actors.append(
            {
                "id": actor.id,
                "kind": actor.kind.value,
                "size": [round(side, 2) for side in actor.size],
                "parked": actor.parked,
                "found": actor.found,
                "time": [round(float(scene.times[frame]), 2) for frame in actor.frames[[0, -1]]],
                "ahead": round(float(ahead), 1),
                "left": round(float(left), 1),
                "top_speed": round(
                    float(np.abs(distances_and_speeds(actor.times, actor.world_from_actor)[1]).max()), 1
                ),
                "points": len(actor.points),
            }
        )
    return {
        "name": scene.name,
        "frames": len(scene.times),
        "frame_numbers": [int(scene.frame_numbers[0]), int(scene.frame_numbers[-1])],
        "duration": round(scene.duration, 2),
        "length": round(scene.length, 1),
        "points": len(scene.cloud.points),
        "gaussians": int(np.count_nonzero(scene.gaussians.groups[:, OPACITY])) if scene.gaussians else 0,
        "map_features": len(scene.map_features),
        "terms": scene.terms,
        "cameras": [
            {
                "name": camera.name,
                "width": camera.width,
                "height": camera.height,
                "images": sum(view.camera is camera for view in scene.views),
            }
            for camera in scene.cameras
        ],
        "lidar": scene.lidar
        and {
            "beams": len(scene.lidar.elevations),
            "columns": scene.lidar.columns,
            "max_range": scene.lidar.max_range,
            "intensity": bool(len(scene.lidar.intensity)),
        },
        "actors": actors,
    }


def scene_summary(scene: Scene, *, with_actors: bool = True) -> str:
    info = describe_scene(scene)
    lines = [
        "{name}: {frames} frames ({frame_numbers[0]} to {frame_numbers[1]}), {duration} s, {length} m, ".format(**info)
        + f"{info['points']:,} points, {len(info['actors'])} actors, {info['map_features'] or 'no'} map features",
        f"{info['gaussians']:,} Gaussians" if info["gaussians"] else "not fitted: `scene fit` gives better pictures",
        *("camera {name}: {width}x{height}, {images} images".format(**camera) for camera in info["cameras"]),
        *([_lidar_line(**info["lidar"])] if info["lidar"] else []),
        *([f"terms: {scene.terms}"] if scene.terms else []),
    ]
    if with_actors and info["actors"]:
        width = max(len(actor["id"]) for actor in info["actors"]) + 2
        lines += ["", f"{'id':{width}}kind        size (m)           seen (s)        ahead   left  top speed"]
        for actor in info["actors"]:
            size, span = " x ".join(f"{side:.1f}" for side in actor["size"]), "{:.1f} to {:.1f}".format(*actor["time"])
            motion = "parked" if actor["parked"] else f"{actor['top_speed']} m/s"
            place = f"{actor['ahead']:7.1f}{actor['left']:7.1f}"
            lines.append(f"{actor['id']:{width}}{actor['kind']:12}{size:19}{span:14}{place}  {motion}")
    return "\n".join(lines)


def _lidar_line(beams: int, columns: int, max_range: float, intensity: bool) -> str:
    return f"LiDAR: {beams} beams x {columns} columns, to {max_range:g} m, {'with' if intensity else 'no'} intensity"
