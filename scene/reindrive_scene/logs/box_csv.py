"""Boxes from a user's own tracker, added to any log."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reindrive_scene.geometry import Array, pose
from reindrive_scene.logs.checks import checked_frames, chosen_cameras
from reindrive_scene.logs.files import parse_numbers, read_text
from reindrive_scene.logs.frames import box_at
from reindrive_scene.logs.log import Box, Log, LogFrame, MapFeature
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError, suggestion

SHAPE = ("length", "width", "height", "heading")
EARLY_OR_LATE = 0.05
"""Seconds by which a frame may lie outside a track's times and still get its box."""


def with_boxes(log: Log, path: str | os.PathLike[str]) -> Log:
    """The log with the boxes of a CSV file added to its own. docs/logs.md has the columns."""
    return _WithBoxes(log, Path(path))


@dataclass(frozen=True, eq=False)
class _CsvTrack:
    id: str
    kind: Kind
    rows: Array
    """The frame number or the time, increasing; then x, y, z and `SHAPE`."""


class _WithBoxes(Log):
    def __init__(self, log: Log, path: Path) -> None:
        self._log, self._path = log, path
        chosen_cameras(log)
        for attribute in ("name", "cameras", "ego_size", "ego_center", "sees_own_body", "terms"):
            setattr(self, attribute, getattr(log, attribute))
        rows = csv.reader(io.StringIO(read_text(path)), skipinitialspace=True)
        try:
            lines = [(rows.line_num, [cell.strip() for cell in row]) for row in rows if "".join(row).strip()]
        except csv.Error as error:
            raise InputError(f"{path}, line {rows.line_num}: {error}") from None
        if len(lines) < 2:
            raise InputError(f"{path}: holds no boxes. It needs a header, and a row for each box")
        header = [name.lower() for name in lines[0][1]]
        self._by_frame, self._in_world = "frame" in header or "time" not in header, "world_x" in header
        place = [f"world_{axis}" if self._in_world else axis for axis in "xyz"]
        columns = ["id", "kind", "frame" if self._by_frame else "time", *place, *SHAPE]
        if wrong := [name for name in columns if header.count(name) != 1]:
            raise InputError(
                f"{path}: its first line must name each of these once, between commas: {', '.join(wrong)}. "
                f"It is {','.join(lines[0][1])[:200]!r}"
            )
        self._tracks = self._read_tracks(header, columns, lines[1:])

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        clock, matched = [], False
        for frame in checked_frames(self._log, numbers, cameras):
            clock.append(frame.number if self._by_frame else frame.time)
            boxes = [box for track in self._tracks if (box := self._box(track, frame, clock[-1]))]
            matched |= bool(boxes)
            yield replace(frame, boxes=[*frame.boxes, *boxes])
        given = np.concatenate([track.rows[:, 0] for track in self._tracks])
        # A part of a log may have no boxes, but then they are not hours away.
        if not matched and (numbers is None or (not self._by_frame and np.abs(given - clock[0]).min() > 3600)):
            unit = "frames" if self._by_frame else "times"
            raise InputError(
                f"{self._path}: none of its boxes is in a frame of {self.name}. Its {unit} "
                f"are {given.min():.13g} to {given.max():.13g}, and the log's {clock[0]:.13g} to {clock[-1]:.13g}"
            )

    def map_features(self) -> Sequence[MapFeature]:
        return self._log.map_features()

    def _box(self, track: _CsvTrack, frame: LogFrame, when: float) -> Box | None:
        clock, *columns = track.rows.T
        if not clock[0] - EARLY_OR_LATE <= when <= clock[-1] + EARLY_OR_LATE or (self._by_frame and when not in clock):
            return None
        x, y, z, length, width, height, heading = (float(np.interp(when, clock, column)) for column in columns)
        world_from_ego = frame.world_from_ego if self._in_world else np.eye(4)
        return box_at(track.id, track.kind, (length, width, height), pose(x, y, z, yaw=heading), world_from_ego)

    def _read_tracks(
        self, header: list[str], columns: list[str], lines: list[tuple[int, list[str]]]
    ) -> list[_CsvTrack]:
        kinds: dict[str, Kind] = {}
        rows: dict[str, dict[float, list[float]]] = defaultdict(dict)
        for line, cells in lines:
            where = f"{self._path}, line {line}"
            if any(cells[len(header) :]) or len(cells) < len(header):
                raise InputError(f"{where}: has {len(cells)} cells, and the header {len(header)}")
            track, kind, *texts = (cells[header.index(name)] for name in columns)
            if kind.lower() not in list(Kind):
                raise InputError(f"{where}: unknown kind {kind!r}. {suggestion(kind.lower(), map(str, Kind))}")
            row = [parse_numbers(text, 1, f"{where}, {name}")[0] for name, text in zip(columns[2:], texts, strict=True)]
            if not track or row[0] in rows[track]:
                raise InputError(f"{where}: a box needs an id, and each id one box in a frame. It has {track!r}")
            if min(row[4:7]) <= 0 or abs(row[7]) > 4 * np.pi:
                raise InputError(f"{where}: the size must be positive, and the heading in radians")
            kinds.setdefault(track, Kind(kind.lower()))
            rows[track][row[0]] = row
        tracks = [_CsvTrack(track, kinds[track], np.array(sorted(rows[track].values()))) for track in rows]
        for each in tracks:
            each.rows[:, -1] = np.unwrap(each.rows[:, -1])
        return tracks
