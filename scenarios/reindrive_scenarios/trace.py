"""A run of a scenario as a CSV table."""

import csv
from pathlib import Path

from reindrive_scenarios.scenario import TIME_LIMIT, Playback
from reindrive_scene.support.files import new_file
from reindrive_scene.support.tables import csv_text


def write_trace(
    playback: Playback, path: Path, *, step: float = 0.05, until: float = TIME_LIMIT, overwrite: bool = False
) -> None:
    """Play to the end, or to `until`, writing a row for each entity that exists at each step."""
    with new_file(path, overwrite=overwrite) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(("time", "entity", "x", "y", "z", "heading", "speed"))
        for time, states in playback.run(step=step, until=until):
            table.writerows(
                (
                    round(time, 9),
                    csv_text(name),
                    f"{s.x:z.4f}",
                    f"{s.y:z.4f}",
                    f"{s.z:z.4f}",
                    f"{s.heading:z.6f}",
                    f"{s.speed:z.4f}",
                )
                for name, s in states.items()
            )
