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
    rest = sorted(set(logs.values()) - assigned.keys(), key=lambda log: hashlib.sha256(log.encode()).digest())
    shares = {split: share for split, share in splits.items() if not isinstance(share, Sequence) and share > 0}
    if rest and not shares:
        raise InputError(f"splits: the log {rest[0]!r} is in none. List it, or give a split a share such as `train: 1`")
    counts = dict.fromkeys(shares, 0)
    for _ in rest:  # Every split gets a log, the largest first, before any gets a second.
        counts[max(shares, key=lambda split: (not counts[split], shares[split] / (counts[split] + 0.5)))] += 1
    places = itertools.chain.from_iterable([split] * count for split, count in counts.items())
    return assigned | dict(zip(rest, places, strict=True))
