"""Wall time and peak memory of the demo, and of the main job on full-size drives.

Usage: python benchmarks/commands.py FOLDER [--only WORD]...

FOLDER keeps the logs and scenes between runs. The KITTI rows need REINDRIVE_TEST_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import command

REAR_END = "openscenario/scenarios/ncap/OpenSCENARIO/NCAP/AEB_C2C_2023/NCAP_AEB_C2C_CCR_2023.xosc"


def row(label: str, *arguments: object, **environment: str) -> None:
    print(f"| {label} | {command(*arguments, **environment)} |", flush=True)


def demo(folder: Path) -> None:
    row("`--help`", "--help")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("`demo`, compiling on its first run", "`demo`"):
            row(label, "demo", "-o", folder / "demo", "--overwrite", NUMBA_CACHE_DIR=cache)


def kitti(folder: Path) -> None:
    data = Path(os.environ["REINDRIVE_TEST_DATA"])
    log, scene, out = data / "kitti" / "2011_09_26", folder / "kitti", ("-o", folder / "out", "--overwrite")
    row("`scene build`, KITTI", "scene", "build", log, "-o", scene, "--overwrite")
    row("`render`, KITTI's 49 frames at 1242x375", "render", scene, *out)
    row("`render`, KITTI with Euro NCAP's rear-end case", "render", scene, "--scenario", data / REAR_END, *out)


def waymo(folder: Path) -> None:
    log = folder / "waymo_sized.tfrecord"
    if not log.exists():
        subprocess.run([sys.executable, Path(__file__).with_name("waymo_sized_log.py"), log], check=True)
    row("`scene build`, Waymo-sized", "scene", "build", log, "-o", folder / "waymo", "--overwrite")


def main() -> None:
    groups = {group.__name__: group for group in (demo, kitti, waymo)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=groups)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Command | Seconds | MB |\n|---|---|---|")
    for name in arguments.only or groups:
        groups[name](arguments.folder)


if __name__ == "__main__":
    main()
