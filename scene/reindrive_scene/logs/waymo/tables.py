"""Read one of Waymo's Parquet components, a frame at a time."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

TIMESTAMP = "key.frame_timestamp_micros"


class Row:
    """Columns go by their names without the `[Component].` in front."""

    def __init__(self, table: "WaymoTable", batch: pa.RecordBatch, index: int) -> None:
        self._table, self._batch, self._index = table, batch, index

    def _cell(self, name: str) -> Any:
        return self._batch.column(self._table.column(name))[self._index]

    def get(self, name: str, default: Any = None) -> Any:
        """A value that may be null, or whose column may be absent."""
        value = self._cell(name).as_py() if name in self._table.columns else None
        return default if value is None else value

    def __getitem__(self, name: str) -> Any:
        if (value := self._cell(name).as_py()) is None:
            raise InputError(f"{self._table.path}: a row has no value for {name}")
        return value

    def xyz(self, name: str) -> tuple[float, float, float]:
        return self[f"{name}.x"], self[f"{name}.y"], self[f"{name}.z"]

    def array(self, name: str) -> Array:
        values = self._cell(name).values
        return np.empty(0) if values is None else values.to_numpy(zero_copy_only=False)


class WaymoTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self.columns = {re.sub(r"^\[\w+\]\.", "", name): name for name in file.schema_arrow.names}

    def column(self, name: str) -> str:
        if name not in self.columns:
            raise InputError(f"{self.path}: has no column {name}, so it is not Waymo's {self.path.parent.name} table")
        return self.columns[name]

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # With a buffer, Arrow reads page by page instead of taking in a whole row group.
            options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
            with pq.ParquetFile(self.path, **options) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path}: is truncated, corrupt or not a Parquet file: {error}") from None

    def rows(self) -> list[Row]:
        """All of a small table."""
        with self._open() as file:
            return [Row(self, batch, index) for batch in file.iter_batches() for index in range(len(batch))]

    def rows_at(self, timestamps: Sequence[int], *, batch_size: int = 1) -> Iterator[list[Row]]:
        """The rows of each timestamp in turn. Rows that come before their turn wait on disk, so memory stays flat."""
        with self._open() as file, tempfile.TemporaryFile() as spill:
            stamps = file.read([self.column(TIMESTAMP)]).column(0).to_numpy()
            needed = np.isin(stamps, timestamps)
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            group_of = np.repeat(np.arange(len(sizes)), sizes)
            groups = np.unique(group_of[needed]).tolist()
            batches = (batch for g in groups for batch in file.iter_batches(batch_size, [g], use_threads=False))
            rows = (batch.slice(index, 1) for batch in batches for index in range(len(batch)))
            stream = zip(stamps[np.isin(group_of, groups)].tolist(), rows, strict=True)
            waiting: dict[int, list[tuple[int, int]]] = {stamp: [] for stamp in timestamps}
            for wanted in timestamps:
                found = []
                for offset, length in waiting.pop(wanted):
                    spill.seek(offset)
                    found.append(pa.ipc.read_record_batch(spill.read(length), file.schema_arrow))
                for _ in range(np.count_nonzero(stamps == wanted) - len(found)):
                    for stamp, row in stream:
                        if stamp == wanted:
                            found.append(row)
                            break
                        if stamp in waiting:
                            waiting[stamp].append((spill.seek(0, 2), spill.write(row.serialize())))
                yield [Row(self, row, 0) for row in found]
