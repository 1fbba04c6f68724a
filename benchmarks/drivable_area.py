"""How well the drivable area that is found with no map matches the truth, within 6 m of the drive.

    python benchmarks/drivable_area.py SCENE [POINTS.npy]

The truth is the outline between the two road edges of the scene's map, as the synthetic street has them. Or it is
POINTS, labelled ground points as rows of x, y, z in the log's world and 1 for road or 0. Then only cells with
points count.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from reindrive_scenarios.road.drivable import own_drivable_area
from reindrive_scenarios.road.street import RecordedStreet
from reindrive_scene.geometry import Array, transform_points
from reindrive_scene.scene import Scene

WITHIN = 6.0


def labelled_cells(scene: Scene, points: Array) -> tuple[Array, Array]:
    """Which cells are mostly road, and which have any point."""
    xyz = transform_points(scene.world_from_log, points[:, :3])
    low = np.abs(xyz[:, 2] - scene.ground.height(xyz[:, :2])) < 0.6
    cells = tuple(np.rint(each).astype(int) for each in scene.ground.cells(xyz[low, :2]))
    road, count = np.zeros((2, *scene.ground.flags.shape))
    np.add.at(road, cells, points[low, 3])
    np.add.at(count, cells, 1)
    return road > count / 2, count > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("points", type=Path, nargs="?")
    options = parser.parse_args()
    scene = Scene.open(options.scene)
    xy = scene.ground.centres()
    found = own_drivable_area(RecordedStreet(replace(scene, map_features=[]))).contains(xy)
    counted = shapely.contains_xy(shapely.LineString(scene.world_from_ego[:, :2, 3]).buffer(WITHIN), *xy.T).T
    if options.points:
        true, labelled = labelled_cells(scene, np.load(options.points))
        counted &= labelled
    else:
        edges = [feature.points[:, :2] for feature in scene.map_features if feature.kind == "road_edge"]
        true = shapely.contains_xy(shapely.Polygon(np.vstack(edges)), *xy.T).T
    found, true = found[counted], true[counted]
    print(f"IoU {(found & true).sum() / (found | true).sum():.3f}; calling everything road scores {true.mean():.3f}")
    print(f"{np.mean(~found[~true]):.0%} of what is not road is left out")


if __name__ == "__main__":
    main()
