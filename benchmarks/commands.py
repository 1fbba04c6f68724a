"""Wall time and peak memory of whole commands, at a usual size and at ten times that.

Usage: python benchmarks/commands.py FOLDER [--only WORD]...

FOLDER keeps the logs and scenes between runs. The KITTI rows need REINDRIVE_TEST_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

REINDRIVE = Path(sys.executable).with_name("reindrive")
REAR_END = "openscenario/scenarios/ncap/OpenSCENARIO/NCAP/AEB_C2C_2023/NCAP_AEB_C2C_CCR_2023.xosc"
STREET = """
import sys
from reindrive_scene.synthetic import Street, write_waymo_tfrecord
write_waymo_tfrecord(Street(frames=int(sys.argv[2]), rate=5.0, image_size=(320, 200), lidar=(64, 600)), sys.argv[1])
"""


def timed(label: str, *arguments: object, **environment: str) -> None:
    begun = time.perf_counter()
    process = subprocess.Popen(
        [REINDRIVE, *map(str, arguments)], stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    outcome = "" if status == 0 else "  FAILED"
    print(f"{label:58}{time.perf_counter() - begun:8.2f} s{usage.ru_maxrss / 1024:8.0f} MB{outcome}", flush=True)


def demo(folder: Path) -> None:
    timed("--help", "--help")
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first run, compiling", "later run"):
            timed(f"demo, {run}", "demo", "-o", folder / "demo", "--overwrite", NUMBA_CACHE_DIR=cache)


def kitti(folder: Path) -> None:
    data = Path(os.environ["REINDRIVE_TEST_DATA"])
    log, scene, out = data / "kitti" / "2011_09_26", folder / "kitti", ("-o", folder / "out", "--overwrite")
    timed("scene build, KITTI (49 frames)", "scene", "build", log, "-o", scene, "--overwrite")
    timed("render, KITTI replay at 1242x375", "render", scene, *out)
    timed("render, KITTI with NCAP's rear-end case", "render", scene, "--scenario", data / REAR_END, *out)


def waymo(folder: Path) -> None:
    log = folder / "waymo_sized.tfrecord"
    if not log.exists():
        subprocess.run([sys.executable, Path(__file__).with_name("waymo_sized_log.py"), log], check=True)
    timed(
        "scene build, Waymo-sized (199 frames, 5 cameras)", "scene", "build", log, "-o", folder / "waymo", "--overwrite"
    )
    timed("scene info, Waymo-sized", "scene", "info", folder / "waymo")


def growth(folder: Path) -> None:
    for frames in (25, 250):
        log, scene = folder / f"street-{frames}.tfrecord", folder / f"street-{frames}"
        if not log.exists():
            subprocess.run([sys.executable, "-c", STREET, log, str(frames)], check=True)
        commands = {
            "scene build": ("scene", "build", log, "-o", scene),
            "scene view": ("scene", "view", scene, "-o", folder / "scene.rrd"),
            "scenario check": ("scenario", "check", "cut-in", scene, "-o", folder / "top.png"),
            "scenario export": ("scenario", "export", "cut-in", "--scene", scene, "-o", folder / "export"),
            "render, replay": ("render", scene, "-o", folder / "out"),
            "render, cut-in": ("render", scene, "--scenario", "cut-in", "-o", folder / "out"),
            "drive, cut-in": ("drive", scene, "--scenario", "cut-in", "--policy", "brake", "-o", folder / "drive"),
        }
        for name, arguments in commands.items():
            timed(f"{name}, {frames} frames", *arguments, "--overwrite")
        timed(f"scene info, {frames} frames", "scene", "info", scene)


def main() -> None:
    groups: dict[str, Callable[[Path], None]] = {group.__name__: group for group in (demo, kitti, waymo, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=groups)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or groups:
        groups[name](arguments.folder)


if __name__ == "__main__":
    main()
