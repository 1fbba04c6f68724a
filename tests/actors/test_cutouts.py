"""Edited actors that are made of their photographs, against the synthetic street's true pictures."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from reindrive_scene.conditions import Channel, PixelClass
from reindrive_scene.gaussians import Role
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.render.cutouts.cutout import Cutout
from reindrive_scene.render.cutouts.vehicles import with_lamps_off
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.tiles import CLEAR, LABELS
from reindrive_scene.render.vacated import Vacated
from reindrive_scene.state import Kind, Lights
from support.actors import drawn
from support.truth import true_state

CHANNELS = (Channel.REPROJECTED, Channel.INSTANCES, Channel.DEPTH, Channel.CLASSES, Channel.UNKNOWN, Channel.EDITED)


@pytest.fixture(scope="module")
def renderer(scene):
    return Renderer(scene)


def best_seen(scene, kind, *, parked):
    """The state in which the main camera shows such an actor largest and whole, and the actor's place in it."""
    numbers = [each.number for each in scene.actors.values() if each.kind is kind and each.parked == parked]
    sightings = [
        (np.count_nonzero(own), number, view.frame)
        for view in scene.views
        for number in numbers * (view.camera.name == scene.cameras[0].name)
        if not (own := view.owners == number)[:, [0, 5, -6, -1]].any() and not own[-1].any()
    ]
    _, number, frame = max(sightings)
    state = scene.state_at(float(scene.times[frame]))
    return state, next(index for index, each in enumerate(state.actors) if scene.actors[each.id].number == number)


def changed(state, index, motion, **fields):
    actor = replace(state.actors[index], world_from_actor=state.actors[index].world_from_actor @ motion, **fields)
    return replace(state, actors=(*state.actors[:index], actor, *state.actors[index + 1 :]))


@pytest.mark.parametrize(("kind", "parked"), [(Kind.CAR, True), (Kind.CYCLIST, False), (Kind.PEDESTRIAN, False)])
def test_a_moved_actor_stays_itself_in_every_sensor(scene, street, renderer, kind, parked):
    (state, index), camera = best_seen(scene, kind, parked=parked), scene.cameras[0]
    moved = changed(state, index, pose(0.3, 0.1, yaw=0.05))
    found, truth = renderer.conditions(camera, moved, CHANNELS), street.truth(camera, true_state(scene, moved))
    own, true = found.instances == index + 1, truth.instances == index + 1
    both = own & true
    assert found.edited[own].all() and both.sum() > (0.85 if parked else 0.5) * (own | true).sum()
    assert np.median(np.abs(found.depth[both] - truth.depth[both])) < 0.3
    assert (renderer.conditions(camera, moved, [Channel.INSTANCES]).instances == found.instances).all()

    meshes = Renderer(scene)
    meshes.actor_renderer._collage = lambda *_: None
    pictures = found.reprojected, meshes.conditions(camera, moved, CHANNELS).reprojected
    error, error_of_mesh = (np.abs(each[true] - truth.rgb[true].astype(float)).mean() for each in pictures)
    assert error < error_of_mesh

    lidar = Lidar(elevations=tuple(np.radians(np.linspace(3, -15, 24))), columns=900)
    scan = renderer.lidar(lidar, moved)
    points = transform_points(
        invert(camera.ego_from_camera) @ lidar.ego_from_lidar, scan.points[scan.instances == index + 1]
    )
    columns, rows = np.rint(camera.project(points)).astype(int).T
    assert len(points) > 10 and cv2.dilate(own.view(np.uint8), np.ones((5, 5), np.uint8))[rows, columns].mean() > 0.85


def test_a_moved_walker_goes_through_the_recorded_stride(scene, renderer):
    state, index = best_seen(scene, Kind.PEDESTRIAN, parked=False)
    walker = state.actors[index]
    camera = replace(scene.cameras[0], ego_from_camera=state.world_from_ego @ scene.cameras[0].ego_from_camera)
    steps = (replace(walker, travelled=walker.travelled + each) for each in (0, 0.26, 0.82 * walker.size[2]))
    first, second, a_stride_on = (drawn(renderer.actor_renderer, each, camera=camera).rgb for each in steps)
    assert first.any() and (first != second).any() and (first == a_stride_on).all()


def test_brake_lights_change_only_the_lamps_of_a_recorded_car(scene, renderer):
    (state, index), camera = best_seen(scene, Kind.CAR, parked=False), scene.cameras[0]
    before, after = (
        renderer.conditions(camera, each, CHANNELS)
        for each in (state, changed(state, index, pose(), lights=Lights.BRAKE | Lights.HEAD))
    )
    own = (before.instances == index + 1) & (after.instances == index + 1)
    change = np.abs(after.reprojected[own] - before.reprojected[own].astype(int)).max(axis=1)
    assert np.median(change) < 20 and 0.01 < np.mean(change > 60) < 0.3


def test_a_lamp_that_was_lit_in_a_photograph_is_put_out():
    pixels = np.full((100, 160, 4), (90, 90, 95, 255), np.uint8)
    pixels[30:42, 10:34, :3], pixels[34:38, 16:28, :3] = (250, 50, 40), (255, 220, 190)
    pixels[50:, 60:, :3] = (220, 40, 40)
    lit = Cutout(pixels=pixels, detail=80, projector=None, image_from_projected=None, maps=None, paintable=None)
    off = with_lamps_off(lit, 1.0).pixels
    assert off[32:40, 12:32, 0].max() < 170 and off[34:38, 16:28, 1].max() < 90
    assert (off[50:] == pixels[50:]).all()


@pytest.mark.parametrize(("horizon", "is_sky"), [(10, False), (60, True)])
def test_what_an_actor_always_hid_is_sky_only_amid_sky(horizon, is_sky):
    planes, hidden = np.zeros((LABELS + 3, 80, 120), np.float32), np.zeros((80, 120), bool)
    planes[LABELS], hidden[12:50, 40:80] = ROLES + Role.SOLID, True
    planes[LABELS, :horizon], planes[CLEAR] = ROLES + Role.SKY, hidden
    nothing = np.zeros((20, 30), np.float32)
    Vacated(hidden, hidden, hidden * np.float32(0.1), [], hidden).fill_gaps(planes, hidden, nothing, nothing, nothing)
    assert ((planes[LABELS, 30:50, 40:80] == ROLES + Role.SKY) == is_sky).all()


def test_where_a_car_stood_is_road_that_takes_a_new_shadow(scene, street, renderer):
    (state, index), camera = best_seen(scene, Kind.CAR, parked=True), scene.cameras[0]
    without = replace(state, actors=state.actors[:index] + state.actors[index + 1 :])
    before, truth = (street.truth(camera, true_state(scene, each)) for each in (state, without))
    empty, moved = (renderer.conditions(camera, each, CHANNELS) for each in (without, changed(state, index, pose(0.3))))
    bared = (empty.classes == PixelClass.GROUND) & (np.abs(before.rgb - truth.rgb.astype(int)).max(axis=2) > 25)
    assert bared.sum() > 500 and empty.unknown[bared].mean() < 0.02
    assert empty.reprojected[bared].mean() == pytest.approx(truth.rgb[bared].mean(), rel=0.25)
    shaded = bared & (before.instances == 0) & (moved.instances == 0)
    assert moved.reprojected[shaded].mean() < 0.85 * empty.reprojected[shaded].mean()
    assert empty.observed < renderer.conditions(camera, state, CHANNELS).observed
