"""Splits by source log, so that no street is in two of them."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence

from reindrive_scene.support.errors import InputError, suggestion


def assign_splits(logs: Mapping[str, str], splits: Mapping[str, float | Sequence[str]]) -> dict[str, str]:
    """The split of each log. `logs` gives the log for each name that a list may use; shares divide the other logs."""
    assigned: dict[str, str] = {}
    for split, names in splits.items():
        for name in names if isinstance(names, Sequence) else ():
            if name not in logs:
                raise InputError(f"splits.{split}: no scene or log is called {name!r}. {suggestion(name, logs)}")
            if assigned.setdefault(logs[name], split) != split:
                raise InputError(f"splits: the log {logs[name]!r} is in both {assigned[logs[name]]} and {split}")
    rest = sorted(set(logs.values()) - assigned.keys())
    shares = {split: share for split, share in sorted(splits.items()) if not isinstance(share, Sequence) and share > 0}
    if rest and not shares:
        raise InputError(f"splits: the log {rest[0]!r} is in none. List it, or give a split a share such as `train: 1`")
    return assigned | {log: _drawn(log, shares) for log in rest}


def unfilled(splits: Mapping[str, float | Sequence[str]], assigned: Mapping[str, str]) -> list[str]:
    """A note for each split that has a share, and drew no log."""
    return [
        f"No log fell to {split}, as each draws its split by its name alone. To fill it, list its logs under `splits`."
        for split, share in splits.items()
        if share and split not in assigned.values()
    ]


def _drawn(log: str, shares: Mapping[str, float]) -> str:
    """By the log's name alone: any rule that looked at the other logs would move this one when they change."""
    limits = list(itertools.accumulate(shares.values()))
    draw = int.from_bytes(hashlib.sha256(log.encode()).digest(), "little") / 2**256 * limits[-1]
    return next(split for split, limit in zip(shares, limits, strict=True) if draw <= limit)
