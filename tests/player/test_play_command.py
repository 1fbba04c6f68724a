import csv
import subprocess
import sys

from support.xosc import after, declare, driving, tag, write

PROGRAM = """
import sys
from reindrive.cli import main
try:
    main()
finally:
    assert not {"numba", "torch"} & sys.modules.keys()
"""


def play(*arguments):
    command = [sys.executable, "-c", PROGRAM, "scenario", "play", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_trace_is_written_once_and_names_stay_text(tmp_path):
    head = tag("ParameterDeclarations", declare(v=1))
    path = write(tmp_path, {'a "car", red': driving(10, "$v")}, head=head, stop=after(1))
    arguments = path, "-o", tmp_path / "out.csv", "--step", 0.5, "--set", "v=4"
    assert "ended at 1 s" in play(*arguments).stdout
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[0] == ["time", "entity", "x", "y", "z", "heading", "speed"]
    assert rows[1:][-1] == ["1.0", 'a "car", red', "14.0000", "-1.7500", "0.0000", "0.000000", "4.0000"]
    again = play(*arguments)
    assert (again.returncode, "--overwrite" in again.stderr, "Traceback" in again.stderr) == (1, True, False)


def test_a_scenario_that_never_ends_stops_at_the_limit(tmp_path):
    result = play(write(tmp_path, {"Car": driving(10, 1)}), "-o", tmp_path / "out.csv", "--step", 10)
    assert (result.returncode, "stopped at the limit of 600 s" in result.stdout) == (0, True)
