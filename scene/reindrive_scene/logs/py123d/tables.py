"""py123d's Arrow files: one for each modality, with its calibration in the schema's metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from reindrive_scene.geometry import Pose
from reindrive_scene.logs.frames import quaternion_poses
from reindrive_scene.support.errors import InputError

CONVERT_AGAIN = (
    "Convert the log again with dataset.log_writer_config.camera_store_option=jpeg_binary "
    "dataset.log_writer_config.lidar_store_option=binary dataset.log_writer_config.lidar_codec=ipc_zstd"
)


class ArrowTable:
    """A file mapped into memory. Columns go by their names without the modality's prefix."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path}: is missing. Convert the log again")
        with self.understood():
            table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
            self.metadata: dict[Any, Any] = msgpack.unpackb(table.schema.metadata[b"metadata"], strict_map_key=False)
        self.columns = {name.removeprefix(f"{path.stem}."): table[name] for name in table.column_names}

    def value(self, column: str, row: int) -> Any:
        with self.understood():
            return self.columns[column][row].as_py()

    def time(self, row: int) -> float:
        return self.value("timestamp_us", row) / 1e6

    @contextmanager
    def understood(self) -> Iterator[None]:
        """Blame the file for a missing field, or one of the wrong type."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"{self.path}: has no {error}. Is it from py123d 0.7?") from None
        except (pa.ArrowException, OSError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"{self.path}: is truncated, corrupt or not from py123d 0.7: {error}") from None


def se3(values: Any) -> Pose:
    """py123d's poses are x, y, z and then a quaternion with its scalar first."""
    array = np.array(values, np.float64)
    return quaternion_poses(array[..., :3], array[..., 3:7])
