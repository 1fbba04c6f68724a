"""A dataset job's throughput against the bare renderer's on the same cores, and the time to plan a large job.

    python benchmarks/batch.py SCENE [--seeds 16] [--formats coco,kitti,nuscenes]

The bare renderer makes the same frames in one process with all its threads, and the same scans if the formats have
any. It stages nothing, labels nothing and writes nothing, and its start is not timed. The job is timed as a command,
from its start to its last export, so a short job mostly measures its processes' start.
The detector's one look at a scene is timed apart, with --survey.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from reindrive.jobs import plan_job
from reindrive.jobs.worker import Worker
from reindrive_generator.frames import render_frames
from reindrive_scene.render.renderer import Renderer
from reindrive_scene.scene import Scene

SCENARIOS = ["replay", "cut-in", "jaywalker", "spin", "lead-collision"]


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds, children included."""
    before = os.times()
    work()
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4])


def write_job(folder: Path, scene: Path, **keys: object) -> Path:
    job = {
        "scenes": [str(scene.absolute())],
        "scenarios": SCENARIOS,
        "rig": {"cameras": ["main"]},
        "ignore": "geometry",
    }
    (folder / "job.yaml").write_text(json.dumps(job | keys))
    return folder / "job.yaml"


def batch(*arguments: object, **variables: str) -> None:
    command = [Path(sys.executable).with_name("reindrive"), "batch", *arguments]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, env=os.environ | variables)


def throughput(folder: Path, scene: Path, seeds: int, formats: list[str]) -> None:
    job = write_job(folder, scene, seeds=list(range(seeds)), formats=formats)
    in_batch = timed(lambda: batch(job, "-o", folder / "out"))
    done = {
        run["id"]
        for run in json.loads((folder / "out" / "summary.json").read_text())["runs"]
        if run["status"] == "done"
    }

    plan = plan_job(job)
    worker, renderer = Worker(plan.settings, folder), Renderer(Scene.open(scene))
    sensors = plan.settings.clip_rig.on(renderer.scene)
    (camera,) = sensors.cameras
    states = [state for run in plan.runs if run.id in done for state in worker.stage(run).states()]

    def render(count: int) -> None:
        for frame in render_frames(renderer, worker.generator, camera, states[:count]):
            if sensors.lidar:
                renderer.lidar(sensors.lidar, frame.state)

    render(3)
    bare = timed(lambda: render(len(states)))
    print(f"{len(done)} runs, {len(states)} frames of {camera.width}x{camera.height}, {'+'.join(formats)}")
    for name, (wall, cpu) in (("bare renderer", bare), ("batch", in_batch)):
        print(f"  {name:14}{len(states) / wall:6.1f} frames/s {1000 * cpu / len(states):6.1f} ms of CPU a frame")
    print(f"  batch has {bare[0] / in_batch[0]:.0%} of the throughput, and {bare[1] / in_batch[1]:.0%} by CPU time")


def planning(folder: Path, scene: Path) -> None:
    for runs in (100_000, 1_000_000):
        seeds = {"range": [1, runs // len(SCENARIOS)]}
        job = write_job(folder, scene, seeds=seeds, shift={"uniform": [-1, 1]}, formats=["coco"])
        wall, cpu = timed(lambda job=job: plan_job(job))
        print(f"planning {runs} runs: {wall:.1f} s, {cpu:.1f} s of CPU")
        if runs == 100_000:
            print(
                "  the whole dry run: {:.1f} s, {:.1f} s of CPU".format(*timed(lambda job=job: batch(job, "--dry-run")))
            )


def survey(folder: Path, scene: Path) -> None:
    job = write_job(folder, scene, scenarios=["replay"], formats=["coco"], ignore="detector")
    first, again = (
        timed(lambda name=name: batch(job, "-o", folder / name, XDG_CACHE_HOME=str(folder), HF_HOME=_hub()))
        for name in "ab"
    )
    print(f"the detector's look at the scene: {first[0] - again[0]:.0f} s, {first[1] - again[1]:.0f} s of CPU")


def _hub() -> str:
    from huggingface_hub.constants import HF_HOME

    return str(HF_HOME)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--formats", default="coco")
    parser.add_argument("--survey", action="store_true")
    parser.add_argument("--no-planning", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        throughput(Path(folder), options.scene, options.seeds, options.formats.split(","))
        if not options.no_planning:
            planning(Path(folder), options.scene)
        if options.survey:
            survey(Path(folder), options.scene)


if __name__ == "__main__":
    main()
