from dataclasses import replace

import numpy as np
import pytest

from reindrive_scenarios.road.looks import with_looks
from reindrive_scenarios.staging import stage
from reindrive_scene.assets.repaint import recoloured
from reindrive_scene.geometry import pose
from reindrive_scene.render.actors import ActorRenderer
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError
from support.actors import actor, drawn


@pytest.fixture(scope="module")
def actor_renderer(scene):
    return ActorRenderer(scene)


@pytest.mark.parametrize("case", ["cut-in", "jaywalker", "crossing-cyclist"])
def test_twenty_seeds_give_fifteen_looks(actor_renderer, scene, case):
    plan, looks = stage(scene, case).plan, []
    for seed in range(20):
        state = with_looks(plan, seed).actors[0].state_at(plan.start, scene.ground)
        canvas = drawn(actor_renderer, replace(state, world_from_actor=pose(7, yaw=0.7), speed=0.0, travelled=0.0))
        picture, shown = canvas.rgb.astype(float), canvas.instances > 0
        # Two looks differ if a fifth of the actor's pixels do, plainly.
        if all(np.mean(np.abs(picture - other).max(axis=2)[shown] > 12) > 0.2 for other in looks):
            looks.append(picture)
    assert len(looks) >= 15


def test_the_seed_reaches_a_closed_loop(scene):
    first, second = (stage(scene, "lead-collision", seed=seed) for seed in (0, 1))
    planned, live = first.states()[0].actors[:2], first.start().step(0.1).actors[:2]
    assert [(each.seed, each.looks_like) for each in planned] == [(each.seed, each.looks_like) for each in live]
    assert len({each.seed for each in (*planned, *second.states()[0].actors[:2])}) == 4
    assert planned[0].looks_like == "rear"


def test_a_child_has_a_larger_head_than_a_small_adult(actor_renderer):
    def head(**fields):
        state = actor(Kind.PEDESTRIAN, pose(6, yaw=np.pi), size=(0.5, 0.5, 1.15), seed=1, **fields)
        widths = np.trim_zeros(drawn(actor_renderer, state).instances.sum(axis=1))
        return widths[: len(widths) // 8].max()

    assert head() > 1.2 * head(looks_like="adult")


def test_a_truck_of_a_buss_size_is_no_bus(actor_renderer):
    truck, bus, named = (
        drawn(actor_renderer, actor(kind, pose(20, yaw=1.0), size=(12, 2.55, 3.1), looks_like=name)).rgb
        for kind, name in ((Kind.TRUCK, "built-in"), (Kind.BUS, "built-in"), (Kind.TRUCK, "truck"))
    )
    assert (truck == named).all() and (truck != bus).any()


@pytest.mark.parametrize("kind", [Kind.CAR, Kind.PEDESTRIAN, Kind.OBSTACLE])
def test_a_colour_is_worn(actor_renderer, kind):
    canvas = drawn(actor_renderer, actor(kind, pose(7, yaw=1.0), colour=(20, 150, 20)))
    red, green, blue = canvas.rgb[canvas.instances > 0].T.astype(float)
    assert np.mean(green > 1.5 * np.maximum(red, blue)) > 0.15
    with pytest.raises(InputError, match="0 to 255"):
        drawn(actor_renderer, actor(kind, pose(7), colour=(0, 300, 0)))


def test_a_strong_colour_does_not_show_through_in_the_shade():
    blue, bare = np.array([40.0, 70, 140]), np.zeros((40, 40, 3), np.float32)
    bare[:30], bare[30:] = blue, (2, 14, 90)
    grey = recoloured(bare, blue, (60, 60, 60), np.ones((40, 40), np.float32))
    assert np.ptp(grey, axis=2).max() < 25
