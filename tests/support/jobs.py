"""Writing jobs, and comparing what they leave on disk."""

import hashlib
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

REINDRIVE = str(Path(sys.executable).with_name("reindrive"))
PATIENCE = 300
SMALL_RIG = {"size": "64x40", "lidar": {"beams": 4, "columns": 60, "upper_deg": -2, "lower_deg": -6}}


def write_job(folder, scene, **keys):
    """A job of quick runs, two frames each."""
    job = {
        "scenes": [str(scene.folder)],
        "scenarios": [{"scenario": "replay", "window": [0.4, 0.6]}],
        "seeds": [0],
        "formats": ["coco"],
        "rig": {"size": "64x40"},
        "ignore": "geometry",
    }
    path = folder / "my job.yaml"
    path.write_text(yaml.safe_dump(job | keys, sort_keys=False))
    return path


def contents(folder):
    """Everything under a folder, hidden files and empty folders too."""
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
        for path in folder.rglob("*")
    }


def finished_runs(output):
    return sorted(path.name for path in (output / "runs").glob("*"))


@contextmanager
def batch(job, output, *options):
    """A running `reindrive batch`, which is killed when the block ends."""
    command = [REINDRIVE, "batch", str(job), "-o", str(output), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process):
    return process.communicate(timeout=PATIENCE)[0]


def wait_until(condition, process, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert process.poll() is None, output_of(process)
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def wait_for_runs(process, output, count):
    wait_until(lambda: len(finished_runs(output)) >= count, process)
