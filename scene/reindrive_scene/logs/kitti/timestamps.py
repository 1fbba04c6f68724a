"""A raw drive's timestamp files. Line N belongs to frame N, so a lost or added line shifts every later frame."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from reindrive_scene.logs.files import read_text
from reindrive_scene.logs.kitti.drive import USUAL_SWEEP_SECONDS
from reindrive_scene.support.errors import InputError

_AFTER_TRIGGER = {
    "oxts/timestamps.txt": 0.015,
    "velodyne_points/timestamps.txt": 0.0,
    "velodyne_points/timestamps_start.txt": -USUAL_SWEEP_SECONDS / 2,
    "velodyne_points/timestamps_end.txt": USUAL_SWEEP_SECONDS / 2,
}
"""Seconds by which each file's times follow the cameras' trigger in a synced drive."""
_SLACK = 0.6 * USUAL_SWEEP_SECONDS


@dataclass(frozen=True)
class FrameTimes:
    fix: float
    trigger: float
    """The cameras' own stamps only say when their images arrived."""
    sweep_seconds: float


def frame_times(drive: Path, numbers: Collection[int], scanned: Collection[int]) -> dict[int, FrameTimes]:
    """The times of the frames with these numbers. KITTI leaves the Velodyne's lines blank where it dropped a scan."""
    paths = [drive / name for name in _AFTER_TRIGGER]
    files = [_read_times(path) if path.exists() or path == paths[0] else None for path in paths]
    for number in sorted(numbers):
        triggers = {}
        for path, times, delay in zip(paths, files, _AFTER_TRIGGER.values(), strict=True):
            if times is not None and number in times:
                triggers[path] = times[number] - delay
            elif times is not None and (path == paths[0] or number in scanned):
                raise InputError(f"{path}: has no line for frame {number}, or a blank one")
        # The Velodyne's files outvote the OXTS's, and each other.
        agreed = median(triggers.values())
        odd = max(triggers, key=lambda path: abs(triggers[path] - agreed))
        if (spread := max(triggers.values()) - min(triggers.values())) > _SLACK:
            others = ", ".join(str(path.relative_to(drive)) for path in triggers if path != odd)
            raise InputError(
                f"{odd}: at frame {number} it is {spread:.2f} s out of step with {others}. "
                "A line at or before that frame's was lost or added, or the drive is not synced"
            )
    fixes, turns, starts, ends = (times or {} for times in files)
    usual_delay = median([fixes[number] - turns[number] for number in numbers if number in turns] or [0.0])
    return {
        number: FrameTimes(
            fix=fixes[number],
            trigger=turns.get(number, fixes[number] - usual_delay),
            sweep_seconds=ends[number] - starts[number] if number in starts and number in ends else USUAL_SWEEP_SECONDS,
        )
        for number in numbers
    }


def _read_times(path: Path) -> dict[int, float]:
    """Seconds by frame number."""
    times: dict[int, float] = {}
    for number, line in enumerate(read_text(path).splitlines()):
        if not line.strip():
            continue
        try:
            time = datetime.fromisoformat(line.strip()).replace(tzinfo=UTC).timestamp()
        except ValueError:
            raise InputError(
                f"{path}, line {number + 1}: expected a time like 2011-09-26 13:04:43.19, got {line[:60]!r}"
            ) from None
        if times and time <= next(reversed(times.values())):
            raise InputError(f"{path}, line {number + 1}: is no later than the line before. Was a line doubled?")
        times[number] = time
    return times
