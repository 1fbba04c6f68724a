"""Results in words, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from reindrive.driving.comparison import RATES
from reindrive.driving.records import Comparison, Difference, PolicySummary, Results
from reindrive.status import Status

FEWEST_PAIRS = 6
"""For a policy to be called better or worse."""
_LOWER_IS_BETTER = ("collision", "at_fault", "off_road")
_COUNTED = (Status.PASSED, Status.FAILED, Status.INVALID, Status.REFUSED, Status.ERROR)


def explanation(episode: Mapping[str, Any]) -> str:
    """Its reason, and the remedy if there is one."""
    remedy = (episode.get("finding") or {}).get("remedy")
    return f"{episode['reason']}. {remedy}" if remedy else str(episode["reason"])


def how_it_passed(episode: Mapping[str, Any]) -> str:
    if episode["collision"]:
        return f"a collision at {episode['impact_speed']:.1f} m/s, which the criteria accept"
    gap = episode["min_gap"]
    return "no collision" if gap is None else f"no collision, and at least {gap:.1f} m from the scenario's actors"


def episode_line(episode: Mapping[str, Any]) -> str:
    text = how_it_passed(episode) if episode["status"] == Status.PASSED else explanation(episode)
    return f"{episode['policy']}, seed {episode['seed']}: {episode['status']}: {text}"


def results_text(results: Results) -> str:
    lines = [f"{name}: {_counts(summary)}" for name, summary in results["summary"].items()]
    for comparison in results["comparisons"]:
        lines += ["", *_comparison_lines(comparison)]
    return "\n".join(lines)


def _counts(summary: PolicySummary) -> str:
    counts: Mapping[str, Any] = summary
    return ", ".join(f"{counts[status]} {status}" for status in _COUNTED if counts[status] or status is Status.PASSED)


def _comparison_lines(comparison: Comparison) -> Iterator[str]:
    first = comparison["first"]
    second = comparison["second"]
    pairs = comparison["pairs"]
    measured = {name: each for name, each in comparison["scores"].items() if each["pairs"]}
    if not measured:
        yield f"{second} and {first} share no episode that could be judged, so they cannot be compared."
        return
    leanings = {name: _leaning(name, difference) for name, difference in measured.items()}
    clauses = [
        f"{word} in {', '.join(names)}"
        for word in ("better", "worse")
        if (names := [name for name, leaning in leanings.items() if leaning == word])
    ]
    if clauses:
        yield f"On {pairs} distinct pairs, {second} is {' and '.join(clauses)} than {first}."
    elif pairs < FEWEST_PAIRS:
        yield f"{second} against {first}: distinct pairs: {pairs}. It takes {FEWEST_PAIRS} to call one better."
    else:
        yield f"On {pairs} distinct pairs, {second} and {first} do not differ beyond chance."
    yield f"  {'':10}{'pairs':>6}{first:>{len(first) + 8}}{second:>{len(second) + 8}}  difference (95% interval)"
    for name, each in measured.items():
        form = ".1%" if name in RATES else ".3f"
        values = f"{each['first']:>{len(first) + 8}{form}}{each['second']:>{len(second) + 8}{form}}"
        interval = " ({:+{form}} to {:+{form}})".format(*each["interval"], form=form) if each["interval"] else ""
        yield f"  {name:10}{each['pairs']:>6}{values}  {each['difference']:+{form}}{interval}"


def _leaning(name: str, difference: Difference) -> str | None:
    """Whether the second policy is clearly better or worse."""
    interval = difference["interval"]
    if difference["pairs"] < FEWEST_PAIRS or interval is None or interval[0] <= 0 <= interval[1]:
        return None
    return "better" if (interval[0] > 0) != (name in _LOWER_IS_BETTER) else "worse"
