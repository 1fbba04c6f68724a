"""The drivable area, and the street's line beyond the drive."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import shapely

from reindrive_scenarios.export.opendrive import opendrive_text
from reindrive_scenarios.road.street import street_of
from reindrive_scenarios.staging import FitError, stage
from reindrive_scenarios.top_view import top_view
from reindrive_scene.cloud import CHUNK, CLOUD_POINT, Cloud
from reindrive_scene.geometry import pose
from reindrive_scene.support.errors import InputError
from support import xosc
from support.bare_scenes import Lane, bare_scene, by_id, drive, recorded


def inside(area, lane, along, left):
    return bool(area.contains(lane.pose(along, left)[:2, 3]))


def test_the_synthetic_street_s_kerbs_are_found_with_no_map(scene):
    xy = scene.ground.centres().reshape(-1, 2)
    xy = xy[shapely.contains_xy(shapely.LineString(scene.world_from_ego[:, :2, 3]).buffer(6), xy)]
    edges = [feature.points[:, :2] for feature in scene.map_features if feature.kind == "road_edge"]
    true = shapely.contains_xy(shapely.Polygon(np.vstack(edges)), xy)
    for given, source in ((replace(scene, map_features=[]), "scene"), (scene, "map")):
        area = stage(given).drivable_area
        found = area.contains(xy)
        assert area.source == source
        assert (found & true).sum() / (found | true).sum() > 0.95 > true.mean()


@pytest.mark.parametrize("lane", [Lane(right=9), Lane(curvature=1 / 60, slope=0.08, right=9)])
@pytest.mark.parametrize("step", [0.1, -0.2])
def test_the_area_ends_at_a_kerb_or_a_drop_and_runs_on_across_a_driveway(lane, step):
    scene = bare_scene(lane, seconds=6)
    along, left = lane.locate(scene.ground.centres())
    scene.ground.heights[:] += step * ((left < -2.5) & (np.abs(along - 30) > 2)) - 0.02 * np.abs(left)
    area = stage(scene).drivable_area
    for along in (10, 30, 50):
        assert [inside(area, lane, along, left) for left in (-3.2, -2, 0, 7)] == [False, True, True, True]


def test_a_flat_lawn_is_not_road():
    x, y = (each.ravel() for each in np.meshgrid(np.arange(0, 60, 0.2), np.arange(-6, 9, 0.2)))
    points, chunk = np.zeros(len(x), CLOUD_POINT), np.zeros(1, CHUNK)
    points["xyz"][:, :2], points["coloured"] = np.column_stack([x, y]), True
    shade = np.where(x[:, None] % 10 < 5, (60, 70, 95), (160, 150, 120))  # Blue in the shade and yellow in the sun.
    points["rgb"] = np.where(y[:, None] < -2.5, (80, 110, 50), shade)
    chunk["is_ground"], chunk["counts"] = 1, len(points)
    area = stage(replace(bare_scene(seconds=6), cloud=Cloud(points, chunk))).drivable_area
    for along in (22, 27):
        assert [inside(area, Lane(), along, left) for left in (-3.5, -2, 7)] == [False, True, True]


def test_on_lyft_the_next_lane_is_drivable_and_the_verge_is_not(lyft_scene):
    staging = stage(lyft_scene)
    lane, verge = (staging.street.centre.at(np.arange(40, 70), left) for left in (3.4, -8.5))
    assert staging.drivable_area.contains(lane).all()
    assert not staging.drivable_area.contains(verge).any()


def ring(left, right):
    return [[x, y] for x, y in ((-20, right), (200, right), (200, left), (-20, left), (-20, right))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_geojson_area_in_the_log_s_world_replaces_the_scene_s(tmp_path, encoding):
    scene = replace(bare_scene(), world_from_log=pose(-5000, -300))
    island = [[30, 2], [40, 2], [40, 3], [30, 3], [30, 2]]
    rings = [np.add(each, (5000, 300)).tolist() for each in (ring(4, -2), island)]
    features = [{"type": "Feature", "geometry": each} for each in (None, {"type": "Polygon", "coordinates": rings})]
    path = tmp_path / "my area.GeoJSON"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding)
    staging = stage(scene, drivable_area=path)
    area = staging.without_actors().drivable_area
    assert area.source == path.name
    assert area.contains(np.array([[20, 2.5], [35, 2.5], [20, -3], [20, 5]])).tolist() == [True, False, False, False]
    assert (top_view(staging) != top_view(stage(scene))).any()


def test_an_opendrive_area_is_its_paved_lanes(tmp_path):
    lanes = xosc.section(left=[xosc.lane(1)], right=[xosc.lane(-1), xosc.lane(-2, kind="sidewalk")])
    (tmp_path / "road.xodr").write_text(xosc.xodr(xosc.road(x=-500, y=1.75, lanes=lanes)))
    area = stage(bare_scene(), drivable_area=tmp_path / "road.xodr").drivable_area
    assert [inside(area, Lane(), 30, left) for left in (-2, -1.5, 1.75, 5, 5.5)] == [False, True, True, True, False]


def test_an_exported_road_serves_as_an_area(tmp_path):
    scene = replace(bare_scene(Lane(curvature=1 / 80)), world_from_log=pose(-5000, -300))
    (tmp_path / "road.xodr").write_text(opendrive_text(scene))
    area = stage(scene, drivable_area=tmp_path / "road.xodr").drivable_area
    assert [inside(area, Lane(curvature=1 / 80), 30, left) for left in (-7, -4, 7, 10)] == [False, True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid GeoJSON"),
        ("[1]", "not valid GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}', "not valid GeoJSON"),
        ('{"type": "LineString", "coordinates": [[0, 0], [1, 1]]}', "holds no Polygon"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [0, 1e999]]]}', "not a number"),
        ('{"type": "Polygon", "coordinates": [[[8.41, 49.01], [8.42, 49.01], [8.42, 49.02]]]}', "not degrees"),
    ],
)
def test_an_area_that_cannot_be_used_is_refused(tmp_path, text, cause):
    (tmp_path / "area.json").write_text(text)
    with pytest.raises(FitError if "degrees" in cause else InputError, match=cause):
        stage(bare_scene(), drivable_area=tmp_path / "area.json")


@pytest.mark.parametrize("curvature", [0, 1 / 120, -1 / 70])
@pytest.mark.parametrize(
    "beyond",
    [
        {"actors": {"oncoming": recorded(110, 3.5, 8, yaw=math.pi)}},
        {"actors": {"truck": recorded(62, -1.5), "car": recorded(72, 0)}},
        {"posts": [(60, 0), (61, 0.5), (70, -1)]},
    ],
)
def test_past_the_drive_the_line_keeps_to_its_lane(curvature, beyond):
    lane = Lane(curvature=curvature)
    centre = street_of(bare_scene(lane, seconds=4, **beyond)).centre
    _, left = lane.locate(centre.at(np.arange(-30, 85)))
    assert np.abs(left).max() < 0.6


def test_oncoming_traffic_stays_in_its_lane_for_a_slow_ego():
    scene = bare_scene(seconds=4, actors={"oncoming": recorded(95, 3.5, 6, yaw=math.pi)})
    states = drive(stage(scene, closed_loop=True), Lane(), lambda _: 3)
    lefts = [by_id(state)["oncoming"].world_from_actor[1, 3] for state in states]
    assert lefts == pytest.approx([3.5] * len(lefts), abs=0.2)
