"""What our sensors hand to callbacks.

CARLA's measurement classes cannot be constructed. These subclasses skip their constructors and replace every member,
so they pass the `isinstance` checks of ScenarioRunner and the Leaderboard.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import carla
import numpy as np

from reindrive_bridge.plugin.encodings import converted
from reindrive_bridge.security import FilePath
from reindrive_bridge.wire import Array


class _Stamped:
    # Plain attributes here hide the native read-only properties.
    frame = frame_number = 0
    timestamp = 0.0
    transform: Any = None

    def __init__(self, snapshot: Any, transform: Any) -> None:
        self.frame = self.frame_number = snapshot.frame
        self.timestamp = snapshot.timestamp.elapsed_seconds
        self.transform = transform


class _Measurement(_Stamped):
    def __init__(self, snapshot: Any, transform: Any, rows: Array) -> None:
        super().__init__(snapshot, transform)
        self._rows = rows

    @property
    def raw_data(self) -> memoryview:
        view = self._rows.reshape(-1).view(np.uint8)
        view.flags.writeable = False
        return view.data

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __str__(self) -> str:
        return f"{type(self).__name__}(frame={self.frame}, timestamp={self.timestamp:.6f}, size={len(self)})"


def _output(path: FilePath, suffixes: tuple[str, ...]) -> Path:
    """As CARLA does: make the folders, and add the first suffix to a name that has none of them."""
    file = Path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file if file.suffix.lower() in suffixes else file.with_name(file.name + suffixes[0])


class Image(_Measurement, carla.Image):
    width = height = 0
    fov = 0.0

    def __init__(self, snapshot: Any, transform: Any, pixels: Array, fov: float) -> None:
        super().__init__(snapshot, transform, pixels.reshape(-1, 4))
        self.height = pixels.shape[0]
        self.width = pixels.shape[1]
        self.fov = fov

    def __getitem__(self, index: int) -> Any:
        blue, green, red, alpha = self._rows[index].tolist()
        return carla.Color(red, green, blue, alpha)

    def __setitem__(self, index: int, colour: Any) -> None:
        self._rows[index] = colour.b, colour.g, colour.r, colour.a

    def convert(self, color_converter: Any) -> None:
        self._rows[:] = converted(self._rows, color_converter.name)

    def save_to_disk(self, path: FilePath, color_converter: Any = carla.ColorConverter.Raw) -> str:
        """PNG needs no other package. JPEG and TIFF need Pillow."""
        file = _output(path, (".png", ".jpg", ".jpeg", ".tiff"))
        rgba = converted(self._rows, color_converter.name)[:, [2, 1, 0, 3]].reshape(self.height, self.width, 4)
        if file.suffix.lower() == ".png":
            file.write_bytes(_png(rgba))
        else:
            import PIL.Image

            PIL.Image.fromarray(rgba[..., :3]).save(file)
        return str(file)


def _png(rgba: Array) -> bytes:
    height, width, _ = rgba.shape
    lines = np.pad(rgba.reshape(height, -1), ((0, 0), (1, 0))).tobytes()
    chunks = (b"IHDR" + struct.pack(">II5B", width, height, 8, 6, 0, 0, 0), b"IDAT" + zlib.compress(lines, 1), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


class _Scan(_Measurement):
    """Rows are one channel after another, from the top."""

    channels = 0
    horizontal_angle = 0.0
    _ply_columns: tuple[str, ...]

    def __init__(self, snapshot: Any, transform: Any, rows: Array, counts: Array, horizontal_angle: float) -> None:
        super().__init__(snapshot, transform, rows)
        self.channels = len(counts)
        self.horizontal_angle = horizontal_angle
        self._counts = counts

    def get_point_count(self, channel: int) -> int:
        return int(self._counts[channel])

    def save_to_disk(self, path: FilePath) -> str:
        file = _output(path, (".ply",))
        columns = [f"property {column}" for column in self._ply_columns]
        header = ["ply", "format ascii 1.0", f"element vertex {len(self)}", *columns, "end_header"]
        formats = ["%.4f" if column.startswith("float") else "%d" for column in self._ply_columns]
        np.savetxt(file, self._rows, formats, header="\n".join(header), comments="")
        return str(file)


class LidarMeasurement(_Scan, carla.LidarMeasurement):
    """Rows are float32 x, y, z and intensity."""

    _ply_columns = ("float32 x", "float32 y", "float32 z", "float32 I")

    def __getitem__(self, index: int) -> Any:
        *point, intensity = self._rows[index].tolist()
        detection = carla.LidarDetection()
        detection.point = carla.Location(*point)
        detection.intensity = intensity
        return detection


class SemanticLidarMeasurement(_Scan, carla.SemanticLidarMeasurement):
    """Rows are records of `ROW`."""

    _ply_columns = ("float32 x", "float32 y", "float32 z", "float32 CosAngle", "uint32 ObjIdx", "uint32 ObjTag")
    ROW = np.dtype([(name, kind) for kind, name in map(str.split, _ply_columns)])

    def __getitem__(self, index: int) -> Any:
        detection = carla.SemanticLidarDetection()
        *point, detection.cos_inc_angle, detection.object_idx, detection.object_tag = self._rows[index].tolist()
        detection.point = carla.Location(*point)
        return detection


class RadarMeasurement(_Measurement, carla.RadarMeasurement):
    """Rows are float32 velocity, azimuth, altitude and depth."""

    def __getitem__(self, index: int) -> Any:
        detection = carla.RadarDetection()
        detection.velocity, detection.azimuth, detection.altitude, detection.depth = self._rows[index].tolist()
        return detection

    def get_detection_count(self) -> int:
        return len(self)


class GnssMeasurement(_Stamped, carla.GnssMeasurement):
    latitude = longitude = altitude = 0.0

    def __init__(self, snapshot: Any, transform: Any, place: Sequence[float]) -> None:
        super().__init__(snapshot, transform)
        self.latitude, self.longitude, self.altitude = place

    def __str__(self) -> str:
        return f"GnssMeasurement(frame={self.frame}, lat={self.latitude}, lon={self.longitude}, alt={self.altitude})"
