"""py123d's maps: one row for each lane, line or outline."""

from collections.abc import Iterator
from typing import Any, Literal

import msgpack
import numpy as np
import shapely

from reindrive_scene.logs.log import MapFeature
from reindrive_scene.logs.py123d.tables import ArrowTable

LAYERS: dict[int, Literal["lane", "crosswalk", "road_edge", "road_line"]] = {
    0: "lane",
    3: "crosswalk",
    8: "road_edge",
    9: "road_line",
}
BIKE_LANE = 3


def read_map(table: ArrowTable) -> Iterator[MapFeature]:
    columns = (table.columns[name].to_pylist() for name in ("object_id", "map_layer", "features", "wkb"))
    for number, layer, packed, wkb in zip(*columns, strict=True):
        if layer not in LAYERS:
            continue
        kind, fields = LAYERS[layer], msgpack.unpackb(packed, object_hook=_array)
        if kind == "lane" and fields["lane_type"] == BIKE_LANE:
            continue
        if kind in ("lane", "crosswalk"):
            points = fields["centerline" if kind == "lane" else "outline"]
        else:
            points = np.nan_to_num(shapely.get_coordinates(shapely.from_wkb(wkb), include_z=True))
        yield MapFeature(id=f"{kind}_{number}", kind=kind, points=np.pad(points, ((0, 0), (0, 3 - points.shape[1]))))


def _array(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" not in fields:
        return fields
    return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"])
