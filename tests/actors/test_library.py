import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from reindrive import ActorState, Channel, InputError, Renderer, RunSpec, Simulator, build_library, open_donors, pose
from reindrive.cli import app
from reindrive.jobs.plan import plan_job
from reindrive_scene.scene import Scene
from support.jobs import contents, write_job


@pytest.fixture(scope="module")
def low_standards():
    """The test street's images are too small for any actor to count as well seen."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reindrive_scene.build.library.LEAST_SCORE", 0.01)
        yield


@pytest.fixture(scope="module")
def library(scene, low_standards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library") / "my library"
    result = CliRunner().invoke(app, ["scene", "library", str(scene.folder), str(scene.folder), "-o", str(folder)])
    actors = json.loads((folder / "library.json").read_text())["actors"]
    assert all(result.output.count(f" {scene.name}:{actor['id']}\n") == 1 for actor in actors)
    return folder, actors


def test_a_library_lends_the_pixels_that_its_scene_does(scene, library):
    folder, actors = library
    host = replace(Scene.open(scene.folder), name="host")
    state = host.state_at(0)
    chosen = list({actor["kind"]: actor for actor in actors}.values())
    borrowers = tuple(
        ActorState(
            id=f"new {place}",
            kind=scene.actors[actor["id"]].kind,
            world_from_actor=state.world_from_ego @ pose(14, 3 * place - 3),
            size=scene.actors[actor["id"]].size,
            looks_like=f"{scene.name}:{actor['id']}",
        )
        for place, actor in enumerate(chosen)
    )
    renderers = Renderer(host, donors=[scene]), Simulator(host, RunSpec(donors=[folder])).renderer
    channels = Channel.REPROJECTED, Channel.INSTANCES
    whole, lent = (each.conditions(scene.cameras[0], replace(state, actors=borrowers), channels) for each in renderers)
    assert np.count_nonzero(lent.instances) > 500
    assert np.array_equal(whole.reprojected, lent.reprojected)
    assert not len(open_donors([folder])[0].cloud.points)


def test_a_smaller_library_keeps_the_best_and_can_replace_its_source(library, tmp_path):
    folder, actors = library
    build_library([folder], tmp_path / "small")
    assert contents(tmp_path / "small") == contents(folder)
    few = build_library([tmp_path / "small"], tmp_path / "small", best=1, overwrite=True)
    assert len(few) < len(actors)
    for side in ("rear", "front", "side"):
        assert max(actor["scores"][side] for actor in few) == max(actor["scores"][side] for actor in actors)


def test_a_library_is_a_job_s_donor_and_is_no_street(scene, library, tmp_path):
    folder, _ = library
    plan = plan_job(write_job(tmp_path, scene, donors=[str(folder)]))
    assert [donor.log for donor in plan.settings.donors] == [scene.name]
    for path in (folder, plan.settings.donors[0].folder):
        with pytest.raises(InputError, match="has no street to show"):
            Simulator(path)
    with pytest.raises(InputError, match="already exists"):
        build_library([scene], folder)
