"""Summaries of a policy's episodes, and two policies compared on the episodes that both drove."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from reindrive.driving.records import Comparison, Difference, Mean, PolicySummary
from reindrive.status import Status

Record = Mapping[str, Any]

_CUT_SHORT = ("policy_error", "cut_short", "left_scene", "simulator_fault")
_Z = statistics.NormalDist().inv_cdf(0.975)
RATES = ("passed", "collision", "at_fault", "off_road")
MEANS = ("neuroncap", "hd_score", "progress", "comfort")


def summarise(episodes: Sequence[Record], not_run: Sequence[Record]) -> dict[str, PolicySummary]:
    """For each policy, how its episodes ended, and each score's mean over those that could measure it."""
    summary: dict[str, PolicySummary] = {}
    for name in dict.fromkeys(each["policy"] for each in [*episodes, *not_run]):
        counts = Counter(each["status"] for each in [*episodes, *not_run] if each["policy"] == name)
        own = [each for each in episodes if each["policy"] == name]
        scores: dict[str, Mean] = {}
        for measure in (*RATES, *MEANS):
            values = [value for each in own if (value := _value(each, measure)) is not None]
            scores[measure] = {"mean": round(statistics.fmean(values), 4) if values else None, "episodes": len(values)}
        summary[name] = {
            "passed": counts[Status.PASSED],
            "failed": counts[Status.FAILED],
            "invalid": counts[Status.INVALID],
            "refused": counts[Status.REFUSED],
            "error": counts[Status.ERROR],
            "scores": scores,
        }
    return summary


def compare(episodes: Sequence[Record]) -> list[Comparison]:
    """Every two policies, with 95% intervals for the second's scores less the first's."""
    by_policy: dict[str, dict[tuple[str, int], Record]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for episode in episodes:
        policy, task = episode["policy"], episode["pairing"]
        seen[policy, task] += 1
        by_policy.setdefault(policy, {})[task, seen[policy, task]] = episode
    comparisons: list[Comparison] = []
    for (first, ones), (second, others) in itertools.combinations(by_policy.items(), 2):
        paired = [(one, others[key]) for key, one in ones.items() if key in others]
        # Seeds that change nothing give the same pair again, which is no further evidence.
        pairs = list({(one["checksum"], other["checksum"]): (one, other) for one, other in paired}.values())
        comparisons.append(
            {
                "first": first,
                "second": second,
                "pairs": len(pairs),
                "repeats": len(paired) - len(pairs),
                "unpaired": len(ones) + len(others) - 2 * len(paired),
                "scores": {measure: _difference(pairs, measure) for measure in (*RATES, *MEANS)},
            }
        )
    return comparisons


def paired_rate_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """Bonett and Price's interval for a difference of paired proportions, which holds for few pairs too."""
    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    return max(up - down - half, -1.0), min(up - down + half, 1.0)


def paired_mean_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Student's t interval."""
    from scipy.special import stdtrit  # Slow to import, and only a comparison needs it.

    count = len(differences)
    mean = statistics.fmean(differences)
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / math.sqrt(count)
    return mean - half, mean + half


def _value(episode: Record, measure: str) -> float | None:
    if episode["status"] == Status.INVALID:
        return None
    if measure == "passed":
        return float(episode["status"] == Status.PASSED)
    if episode["end"] in _CUT_SHORT and measure in RATES:
        # It has not shown that it would have kept out of trouble; only having left the road stands.
        return 1.0 if measure == "off_road" and episode["off_road"] else None
    value = bool(episode[measure]) if measure == "at_fault" else episode[measure]
    return None if value is None else float(value)


def _difference(pairs: Sequence[tuple[Record, Record]], measure: str) -> Difference:
    both = ((_value(one, measure), _value(other, measure)) for one, other in pairs)
    values = [(one, other) for one, other in both if one is not None and other is not None]
    if not values:
        return {"pairs": 0, "first": None, "second": None, "difference": None, "interval": None}
    differences = [other - one for one, other in values]
    interval = None
    if len(values) > 1 and measure in RATES:
        interval = paired_rate_interval(differences.count(1), differences.count(-1), len(values))
    elif len(values) > 1:
        interval = paired_mean_interval(differences)
    first, second = (round(statistics.fmean(column), 4) for column in zip(*values, strict=True))
    return {
        "pairs": len(values),
        "first": first,
        "second": second,
        "difference": round(statistics.fmean(differences), 4),
        "interval": [round(end, 4) for end in interval] if interval else None,
    }
