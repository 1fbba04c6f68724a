"""Time and memory to open one scene among tables the size of nuScenes' trainval.

Usage: REINDRIVE_TEST_DATA=FOLDER python benchmarks/nuscenes_tables.py

The test scene's rows are repeated under other tokens, which takes 2.5 GB of temporary space.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import peak_megabytes

ROWS = {"sample_data": 2_631_083, "ego_pose": 2_631_083, "sample_annotation": 1_166_187, "instance": 64_386}
ROWS |= {"sample": 34_149, "calibrated_sensor": 10_200}
OPEN = "import sys; from reindrive_scene.logs import open_log; next(open_log(sys.argv[1], 'scene-0916').frames())"


def enlarge(source: Path, target: Path) -> None:
    rows = json.loads(source.read_text())
    own = json.dumps(rows, indent=0)[1:-1]
    others = json.dumps(
        [{k: f"@@@@@@{v[6:]}" if k.endswith("token") else v for k, v in row.items()} for row in rows], indent=0
    )
    with target.open("w") as file:
        file.write("[")
        for copy in range(ROWS.get(source.stem, 0) // len(rows)):
            file.write(others[1:-1].replace("@@@@@@", f"{copy:06x}") + ",")
        file.write(own + "]")


def main() -> None:
    data = Path(os.environ["REINDRIVE_TEST_DATA"]) / "nuscenes"
    with tempfile.TemporaryDirectory() as root:
        (tables := Path(root, "v1.0-trainval")).mkdir()
        Path(root, "samples").symlink_to(data.resolve() / "samples")
        for source in data.glob("v1.0-mini/*.json"):
            enlarge(source, tables / source.name)
        begun = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", OPEN, root])
        megabytes, seconds = peak_megabytes(process), time.perf_counter() - begun
        if process.returncode:
            sys.exit("the scene did not open")
        size = sum(path.stat().st_size for path in tables.iterdir())
        print(f"{size / 1e9:.1f} GB of tables: {seconds:.0f} s, {megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
