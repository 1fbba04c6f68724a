import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import reindrive
from reindrive import demo
from reindrive.outputs.viewer import boxes_over_image, points_over_image
from reindrive_scene.synthetic import write_waymo_tfrecord
from support.bridge import serving
from support.streets import tiny_street

REINDRIVE = Path(sys.executable).with_name("reindrive")
CUT_IN = Path(reindrive.__file__).parent / "demo" / "cut-in.xosc"
REAR_END = "openscenario/scenarios/ncap/OpenSCENARIO/NCAP/AEB_C2C_2023/NCAP_AEB_C2C_CCR_2023.xosc"


def command(*arguments):
    return subprocess.run([REINDRIVE, *map(str, arguments)], capture_output=True, text=True)


def pictures(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*/rgb/*.png"))]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "my drive.tfrecord"
    write_waymo_tfrecord(tiny_street(cameras=("front", "front_left")), path)
    return path


def test_the_version_is_the_changelog_s_latest():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert command("--version").stdout.strip() == re.search(r"^## (\d\S*)", changelog, re.M)[1]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("reindrive.cli", {"numpy", "numba", "cv2", "torch", "pydantic"}),
        ("reindrive_scenarios.check", {"numba", "scipy.interpolate"}),
    ],
)
def test_a_command_starts_without_the_heavy_libraries_that_it_does_not_need(module, heavy):
    code = f"import sys, {module}; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_a_raw_log_replays_in_one_command(log, tmp_path):
    out = tmp_path / "out: 100%d"
    run = command("render", log, "-o", out, "--size", "97x55", "--channels", "depth,instances", "--lidar")
    assert run.returncode == 0, run.stderr
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        "front",
        "front.mp4",
        "front_left",
        "front_left.mp4",
        "lidar",
        "run.json",
    ]
    assert [path.name for path in sorted((out / "front" / "rgb").iterdir())] == [
        f"00000{index}.png" for index in range(6)
    ]
    last = cv2.imread(str(out / "front" / "rgb" / "000005.png"))
    with (out / "front.mp4").open("rb") as file, av.open(file) as video:
        frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
        assert video.streams.video[0].average_rate == 5
    assert len(frames) == 6 and last.shape == (55, 97, 3) and cv2.PSNR(frames[-1][:55, :97].copy(), last) > 24
    depth = cv2.imread(str(out / "front" / "depth" / "000000.png"), cv2.IMREAD_UNCHANGED) / 256
    assert 3 < depth[-1, 48] < 12
    assert 0.6 * 32 * 360 < len(np.load(out / "lidar" / "000000.npy")) <= 32 * 360  # The log's own LiDAR.
    frames = json.loads((out / "run.json").read_text())["frames"]
    assert frames[5]["world_from_ego"][0][3] == pytest.approx(10, abs=0.1) and frames[5]["observed"]["front"] > 0.95


def test_a_logs_scenario_and_cameras_are_checked_before_the_build(log, tmp_path, monkeypatch):
    monkeypatch.setattr("reindrive_scene.build.build_scene", lambda *_, **__: pytest.fail("it was built"))
    with pytest.raises(reindrive.InputError, match="Did you mean 'front'"):
        reindrive.render(log, tmp_path, cameras=["frnt"])
    with pytest.raises(reindrive.InputError, match="has no entity 'Eog'"):
        reindrive.render(log, tmp_path, scenario=CUT_IN, ego="Eog")


def test_info_lists_actors_by_id(scene):
    assert "lane1_0" in command("scene", "info", scene.folder).stdout
    info = json.loads(command("scene", "info", scene.folder, "--json").stdout)
    lead = next(actor for actor in info["actors"] if actor["id"] == "lane1_0")
    assert (info["frames"], lead["kind"], lead["parked"]) == (20, "car", False)
    assert (lead["ahead"], lead["left"], lead["top_speed"]) == pytest.approx((14, 3.5, 8.5), abs=0.3)


def test_the_viewer_overlays_sit_on_the_image(scene, street, tmp_path):
    pytest.importorskip("rerun")
    from reindrive.outputs.viewer import view_scene

    view = scene.views[4]
    truth = street.truth(view.camera, street.state_at(view.time))
    pixels, depths = points_over_image(scene, view)
    column, row = np.rint(pixels).astype(int).T
    assert np.median(np.abs(truth.depth[row, column] - depths)) < 0.3
    rows, columns = np.nonzero(
        truth.instances == 1 + [actor.id for actor in street.state_at(view.time).actors].index("lane1_0")
    )
    assert np.abs(boxes_over_image(scene, view).reshape(-1, 2) - (columns.min(), rows.max())).max(axis=1).min() < 8
    view_scene(scene, tmp_path / "scene.rrd")
    assert b"images/front/lidar" in (tmp_path / "scene.rrd").read_bytes()


def test_frames_are_identical_behind_the_server(scene, tmp_path):
    options = {"scenario": "spin", "size": (120, 72), "fps": 3}
    reindrive.render(scene, tmp_path / "local", **options)
    with serving([scene]) as address:
        reindrive.render(scene, tmp_path / "remote", generator=address, **options)
    assert pictures(tmp_path / "local") == pictures(tmp_path / "remote") != []


@pytest.mark.parametrize("name", ["kitti_scene", "lyft_scene"])
def test_the_rear_end_case_runs_to_contact_on_a_real_street(name, request, real_data, tmp_path):
    scene = request.getfixturevalue(name)
    run = reindrive.render(
        scene, tmp_path / "out", scenario=real_data / REAR_END, size="208x120", fps=3, channels=["classes"]
    )
    gaps = []
    for frame in run["frames"]:
        target = next(actor for actor in frame["actors"] if actor["id"] in run["scenario"]["actors"])
        gaps.append((np.linalg.inv(frame["world_from_ego"]) @ target["world_from_actor"])[0, 3] - target["size"][0] / 2)
    assert gaps[0] > 10 and (np.diff(gaps) < 0).all() and gaps[-1] == pytest.approx(2.2, abs=0.2)
    classes = cv2.imread(str(sorted((tmp_path / "out" / scene.cameras[0].name / "classes").iterdir())[-1]), 0)
    assert np.mean(classes == reindrive.PixelClass.CAR) > 0.1
    assert len(list((tmp_path / "out").glob("*.mp4"))) == len(scene.cameras)


def test_the_demo_scenario_stops_the_ego_behind_the_car_that_cut_in(long_scene):
    last = reindrive.stage(long_scene, CUT_IN).states()[-1]
    target = next(actor for actor in last.actors if actor.id == "Target")
    ahead, left = (np.linalg.inv(last.world_from_ego) @ target.world_from_actor)[:2, 3]
    assert 5 < ahead < 12 and abs(left) < 0.3 and last.ego_speed < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["render", "nowhere"], "nowhere"),
        (["scene", "build", "{cut}"], "cut.tfrecord"),
        (["scene", "build", "{log}", "--frames", "5"], "A:B"),
        (["render", "{scene}", "--cameras", "frnt"], "Did you mean 'front'"),
        (["render", "{scene}", "--channels", "dpeth"], "Did you mean 'depth'"),
        (["render", "{log}", "--scenario", "missing.xosc"], "missing.xosc"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(arguments, message, scene, log, tmp_path):
    cut = tmp_path / "cut.tfrecord"
    cut.write_bytes(log.read_bytes()[:-1000])
    run = command(*(each.format(scene=scene.folder, log=log, cut=cut) for each in arguments), "-o", tmp_path / "out")
    assert run.returncode == 1 and message in run.stderr and "Traceback" not in run.stderr
    assert list(tmp_path.iterdir()) == [cut]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_no_half_scene(stop, log, tmp_path):
    arguments = [REINDRIVE, "scene", "build", log, "-o", tmp_path / "scene"]
    # A shell's background jobs inherit an ignored Ctrl-C.
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)
    ) as build:
        try:
            while not list(tmp_path.glob("*/*/owners-0.npy")) and build.poll() is None:
                time.sleep(0.01)
            build.send_signal(stop)
            assert "Traceback" not in build.communicate(timeout=200)[1]
        finally:
            build.kill()
    assert build.returncode != 0 and not list(tmp_path.iterdir())


def test_the_demo_plays_its_scenario_on_the_log_that_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "demo_street", lambda: tiny_street(frames=18, rate=2.5, image_size=(96, 64)))
    video = demo.run_demo(tmp_path / "demo")
    run = json.loads(video.with_name("run.json").read_text())
    assert video.exists() and run["scenario"]["actors"] == ["Target"] and len(run["frames"]) > 40


def test_the_viewer_reports_no_usage(scene, tmp_path, monkeypatch):
    rerun, said = pytest.importorskip("rerun"), []
    from reindrive.outputs.viewer import view_scene

    def start_the_program(recording, **options):
        """In a new home, where Rerun sends nothing in any case."""
        environment = os.environ | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "RUST_LOG": "debug"}
        command = [sys.executable, "-m", "rerun_cli", "rrd", "verify", "none.rrd"]
        said.append(subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120).stderr)

    monkeypatch.setattr(rerun.RecordingStream, "spawn", start_the_program)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.delenv("CI", raising=False)
    view_scene(scene)
    assert re.search("analytics.*disabled.*on CI", said[0], re.IGNORECASE) and "CI" not in os.environ
