"""The fitted model: Gaussians for the street, the sky and each actor, laid out to be drawn sixteen at a time."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from reindrive_scene.geometry import Array

GROUP = 16
"""Gaussians that are stored side by side."""
POSITION, SCALE, ROTATION, OPACITY, COLOUR, SPACING, EVIDENCE = 0, 3, 6, 10, 11, 14, 15
FIELDS = 16
"""A Gaussian's numbers, of which the above are the first places. Positions are in its body's frame, the rotation is a
quaternion with w first, and colours are on the scale where an image's gain is 1. `SPACING` is the metres to its
neighbours when it was made, and `EVIDENCE` the pixels that it has coloured in the recorded images."""
SUPPORT = 6.0
"""Opacity falls as (1 - r²/SUPPORT)² at r scales from the centre: a bell with no exponential and a finite edge."""
STREET, SKY = 0, 1
"""The first two bodies."""
SKY_RADIUS = 10_000.0
PAGE_GROUPS = 8


class Role(IntEnum):
    SOLID = 0
    GROUND = 1
    """A flat, opaque disc that stays on the ground's surface."""
    COMPLETED = 2
    """Part of a vehicle that no camera saw, from its completed shape."""
    SHADOW = 3
    """A dark, translucent disc that travels with an actor."""
    SKY = 4


BODY = np.dtype([("actor", "<i4"), ("time", "<f8"), ("bearing", "<f4", 3)])
"""What moves as one. `actor` is a `RecordedActor.number` or 0. What changes shape, as a walker does, has a body for
each of many times, with the direction from it to the camera that saw it then. The time of any other is NaN."""
PAGE = np.dtype(
    [
        ("centre", "<f4", 3),
        ("radius", "<f4"),
        ("near", "<f4"),
        ("far", "<f4"),
        ("body", "<i4"),
        ("role", "<i4"),
        ("start", "<i4"),
        ("stop", "<i4"),
    ]
)
"""A run of groups within one sphere. It is drawn from `near` to `far` metres away, which gives the levels of detail."""
CORRECTION = np.dtype([("actor", "<i4"), ("time", "<f8"), ("twist", "<f8", 6)])
"""Where the images put a moving actor within its label, as a rotation vector and a translation."""


@dataclass(frozen=True, eq=False)
class GaussianList:
    """Gaussians one to a row, for adding and removing them."""

    rows: Array
    body: Array
    role: Array
    near: Array
    far: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "GaussianList":
        return GaussianList(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @property
    def positions(self) -> Array:
        return self.rows[:, POSITION : POSITION + 3]

    @staticmethod
    def joined(parts: "list[GaussianList]") -> "GaussianList":
        return GaussianList(*(np.concatenate([getattr(p, each.name) for p in parts]) for each in fields(GaussianList)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussians:
    groups: Array
    """(N, FIELDS, GROUP) float32. A page's last group is filled up with Gaussians of no opacity."""
    pages: Array
    bodies: Array
    corrections: Array
    """Sorted by actor and then time."""
    vignettes: Array
    """(cameras, 3, 2). A colour is dimmed by 1 + a r² + b r⁴, where r is 1 at the image's farthest corner."""

    def listed(self) -> tuple[GaussianList, Array]:
        """Its Gaussians, and the place of each among the rows of `as_rows`."""
        rows = as_rows(self.groups)
        places = np.flatnonzero(rows[:, OPACITY] > 0)
        page = np.repeat(np.arange(len(self.pages)), (self.pages["stop"] - self.pages["start"]) * GROUP)[places]
        return GaussianList(rows[places], *(self.pages[name][page] for name in ("body", "role", "near", "far"))), places

    def twist_at(self, actor: int, time: float) -> Array:
        start, stop = np.searchsorted(self.corrections["actor"], [actor, actor + 1])
        if start == stop:
            return np.zeros(6)
        own = self.corrections[start:stop]
        return np.array([np.interp(time, own["time"], axis) for axis in own["twist"].T])


def new_gaussians(
    positions: Array,
    spacings: Array,
    colours: Array,
    *,
    body: Array | int,
    role: Role,
    opacity: float,
    far: Array | float,
) -> GaussianList:
    """Round ones that overlap their neighbours enough to leave no gap."""
    rows = np.zeros((len(positions), FIELDS), np.float32)
    rows[:, POSITION : POSITION + 3], rows[:, COLOUR : COLOUR + 3] = positions, colours
    rows[:, SCALE : SCALE + 3], rows[:, SPACING] = 0.7 * spacings[:, None], spacings
    rows[:, ROTATION], rows[:, OPACITY] = 1, opacity
    columns = (body, np.int32), (role, np.int32), (0, np.float32), (far, np.float32)
    return GaussianList(rows, *(np.full(len(rows), value, kind) for value, kind in columns))


def body_at(bodies: Array, actor: int, time: float) -> int | None:
    """The body that shows an actor at a time, if it has any. Bodies are sorted by actor."""
    start, stop = np.searchsorted(bodies["actor"], [actor, actor + 1]).tolist()
    if stop - start < 2:
        return start if start < stop else None
    return start + int(np.abs(bodies["time"][start:stop] - time).argmin())


def aligned(*shape: int) -> Array:
    """An empty float32 array that starts on a cache line, so that no run of sixteen values straddles two."""
    raw = np.empty(int(np.prod(shape)) + GROUP, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: len(raw) - GROUP].reshape(shape)


def as_rows(groups: Array) -> Array:
    return groups.transpose(0, 2, 1).reshape(-1, FIELDS)


def as_groups(rows: Array, sources: Array) -> Array:
    """Grouped copies of the rows at `sources`, and of zeros where that is -1."""
    groups = aligned(len(sources) // GROUP, FIELDS, GROUP)
    picked = rows.take(sources, axis=0)
    picked[sources < 0] = 0
    groups[:] = picked.reshape(-1, GROUP, FIELDS).transpose(0, 2, 1)
    return groups


def paged(listed: GaussianList) -> tuple[Array, Array]:
    """Sort Gaussians into pages of near neighbours. Returns those, and the `sources` that `as_groups` takes."""
    near, far = (np.log2(np.clip(each, 1, 2**15)).astype(np.int64) for each in (listed.near, listed.far))
    kind = ((listed.body.astype(np.int64) * 8 + listed.role) * 16 + near) * 16 + far
    # A page stays inside a cell that is small beside the distance from which it is seen.
    side = np.where(listed.role == Role.SKY, SKY_RADIUS / 2, np.minimum(listed.far, 256) / 4)
    fine = np.floor(listed.positions * (8 / side[:, None])).astype(np.int64)
    cell = (fine[:, 0] >> 3 << 32) + (fine[:, 1] >> 3 << 16) + (fine[:, 2] >> 3)
    spread = np.array([0, 1, 8, 9, 64, 65, 72, 73])[fine & 7]
    order = np.lexsort((cell * 512 + spread @ [4, 2, 1], kind))
    new_run = np.diff(kind[order], prepend=-1) | np.diff(cell[order], prepend=0) != 0
    within = np.arange(len(order)) - np.flatnonzero(new_run)[np.cumsum(new_run) - 1]
    firsts = np.flatnonzero(within % (PAGE_GROUPS * GROUP) == 0)
    counts = np.diff(firsts, append=len(order))

    pages = np.zeros(len(firsts), PAGE)
    pages["stop"] = np.cumsum(-(-counts // GROUP))
    pages["start"][1:] = pages["stop"][:-1]
    for name in ("body", "role", "near", "far"):
        pages[name] = getattr(listed, name)[order[firsts]]
    # The margin holds each Gaussian's own size, and what it may move before it is paged again.
    margin = 3 * listed.rows[order, SCALE : SCALE + 3].max(axis=1, keepdims=True)
    positions = listed.positions[order]
    low, high = np.minimum.reduceat(positions - margin, firsts), np.maximum.reduceat(positions + margin, firsts)
    pages["centre"], pages["radius"] = (low + high) / 2, np.linalg.norm(high - low, axis=1) / 2

    sources = np.full(pages["stop"][-1] * GROUP, -1)
    sources[np.arange(len(order)) + np.repeat(pages["start"] * GROUP - firsts, counts)] = order
    return pages, sources
