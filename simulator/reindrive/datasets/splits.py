"""Splits by source log, so that no street or look is in two of them."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence

from reindrive_scene.assets.variety import ALL_LOOKS, LookShare
from reindrive_scene.support.errors import InputError, suggestion

_LISTED, _LEAST = 0.25, 0.12
"""The weight in looks of a split that lists its logs, and the least of any, beside 1 for all that have shares."""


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


def share_looks(splits: Mapping[str, float | Sequence[str]], assigned: Mapping[str, str]) -> dict[str, LookShare]:
    """For each split, its part of the looks of inserted actors. While one has every log, it has them all."""
    if len(set(assigned.values())) < 2:
        return dict.fromkeys(splits, ALL_LOOKS)
    total = sum(share for share in splits.values() if not isinstance(share, Sequence)) or 1
    weights = {
        split: (_LISTED if split != "train" else 1) if isinstance(share, Sequence) else max(share / total, _LEAST)
        for split, share in sorted(splits.items())
    }
    limits = [round(limit / sum(weights.values()), 6) for limit in (0, *itertools.accumulate(weights.values()))]
    return dict(zip(weights, itertools.starmap(LookShare, itertools.pairwise(limits)), strict=True))


def unfilled(splits: Mapping[str, float | Sequence[str]], assigned: Mapping[str, str]) -> list[str]:
    """A note for each split that has a share, and drew no log."""
    advice = (
        "each draws its split by its name alone. To fill it, list its logs under `splits`."
        if len(assigned) > 1
        else "the job has only one, and a log is never divided. To fill it, add a scene of another drive."
    )
    empty = (split for split, share in splits.items() if share and split not in assigned.values())
    return [f"No log fell to {split}, as {advice}" for split in empty]


def _drawn(log: str, shares: Mapping[str, float]) -> str:
    """By the log's name alone: any rule that looked at the other logs would move this one when they change."""
    limits = list(itertools.accumulate(shares.values()))
    draw = int.from_bytes(hashlib.sha256(log.encode()).digest(), "little") / 2**256 * limits[-1]
    return next(split for split, limit in zip(shares, limits, strict=True) if draw <= limit)
