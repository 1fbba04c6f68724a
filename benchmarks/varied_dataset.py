"""A job of varied images: whether any is there twice, whether a killed job resumes to the same files, and its speed.

    python benchmarks/varied_dataset.py SCENE... [--images 2000] [--size 832x480] [--no-resume] [--no-speed]

Every run scatters other actors over a replay, from another place in the lane. The last scene is the `val` split.
Speed is against the bare renderer, as in batch.py, which makes the same frames but labels and writes nothing.
"""

import argparse
import json
import math
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
from batch import batch, timed

from reindrive import Renderer, Scene
from reindrive.jobs import plan_job
from reindrive.jobs.worker import Worker
from reindrive_generator.frames import render_frames

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import jobs

FPS = 4


def write_job(folder: Path, scenes: list[Scene], images: int, size: str) -> Path:
    job = {
        "scenes": [str(scene.folder.absolute()) for scene in scenes],
        "scenarios": ["replay"],
        # With a twentieth to spare, for the images that are left out.
        "seeds": list(range(math.ceil(1.05 * images / sum(int(scene.duration * FPS) + 1 for scene in scenes)))),
        "shift": {"uniform": [-0.8, 0.8]},
        "scatter": {"car": [0, 2], "pedestrian": [0, 3], "cone": [0, 3]},
        "splits": {"train": 1} | ({"val": [scenes[-1].name]} if scenes[1:] else {}),
        "formats": ["coco"],
        "ignore": "geometry",
        "fps": FPS,
        "rig": {"cameras": ["main"], "size": size},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def describe(output: Path) -> None:
    images = json.loads((output / "coco" / "annotations.json").read_text())["images"]
    pixels = {hash(cv2.imread(str(output / "coco" / image["file_name"])).tobytes()) for image in images}
    splits, splits_of_look = {image["run"]: image["split"] for image in images}, defaultdict(set)
    for run, split in splits.items():
        for frame in json.loads((output / "runs" / run / "labels.json").read_text())["frames"]:
            for actor in frame["actors"]:
                splits_of_look[actor["look"]].add(split)
    shared = sorted(look for look, found in splits_of_look.items() if len(found) > 1)
    print(f"{len(images)} images of {len(splits)} runs, {len(images) - len(pixels)} of them duplicates")
    print(f"{len(splits_of_look)} looks; in two splits: {', '.join(shared) or 'none'}", flush=True)


def resume(job: Path, whole: Path, output: Path) -> None:
    runs = len(jobs.finished_runs(whole))
    with jobs.batch(job, output) as process:
        jobs.wait_until(lambda: len(jobs.finished_runs(output)) >= runs // 2, process, patience=math.inf)
    before = len(jobs.finished_runs(output))
    batch(job, "-o", output)
    first, second = jobs.contents(whole), jobs.contents(output)
    differing = sum(first.get(name, "") != second.get(name, "") for name in first | second)
    print(f"killed after {before} of {runs} runs and resumed: {differing} of {len(first)} paths differ", flush=True)


def bare_renderer(job: Path, output: Path) -> tuple[int, float, float]:
    """The number of frames, and their wall and CPU seconds."""
    plan, count, wall, cpu = plan_job(job), 0, 0.0, 0.0
    worker, renderers = Worker(plan.settings, output), {}
    for run in plan.runs:
        if not (output / "runs" / run.id / "labels.json").exists():
            continue
        staging = worker.stage(run)
        states, (camera,) = worker.states(run, staging), plan.settings.clip_rig.on(staging.scene).cameras
        if run.scene.log not in renderers:
            renderers = {run.scene.log: Renderer(staging.scene, looks=run.looks)}
            next(render_frames(renderers[run.scene.log], worker.generator, camera, states))
        frames = render_frames(renderers[run.scene.log], worker.generator, camera, states)
        seconds = timed(lambda frames=frames: sum(1 for _ in frames))
        count, wall, cpu = count + len(states), wall + seconds[0], cpu + seconds[1]
    return count, wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Scene.open)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--size", default="832x480")
    parser.add_argument("--no-resume", action="store_true")
    parser.add_argument("--no-speed", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        job = write_job(folder, options.scenes, options.images, options.size)
        wall, cpu = timed(lambda: batch(job, "-o", folder / "whole"))
        describe(folder / "whole")
        if not options.no_speed:
            count, bare_wall, bare_cpu = bare_renderer(job, folder / "whole")
            print(
                f"the job makes {count / wall:.1f} frames/s and the bare renderer {count / bare_wall:.1f}: "
                f"{bare_wall / wall:.0%} of its speed, and {bare_cpu / cpu:.0%} by CPU time",
                flush=True,
            )
        if not options.no_resume:
            resume(job, folder / "whole", folder / "resumed")


if __name__ == "__main__":
    main()
