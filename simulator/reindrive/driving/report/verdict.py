"""A whole run's result in one sentence."""

from collections import Counter
from typing import Literal, NamedTuple

from reindrive.driving.records import PolicySummary, Results

_MOST_POLICIES_NAMED = 3


class OverallVerdict(NamedTuple):
    word: Literal["Passed", "Failed", "Incomplete"]
    """Incomplete: nothing failed, but not every episode could be judged."""
    sentence: str


def overall_verdict(results: Results) -> OverallVerdict:
    policies = results["summary"]
    failing = [name for name, policy in policies.items() if policy["failed"]]
    unjudged = Counter[str]()
    for policy in policies.values():
        unjudged.update({"invalid": policy["invalid"], "refused": policy["refused"], "lost to errors": policy["error"]})

    if len(policies) <= _MOST_POLICIES_NAMED:
        collisions = Counter(
            each["policy"] for each in results["episodes"] if each["collision"] and each["status"] == "failed"
        )
        clauses = [_clause(name, policy, collisions[name]) for name, policy in policies.items()] or ["nothing was run"]
    elif failing:
        clauses = [f"{len(failing)} of {len(policies)} policies failed at least one episode"]
    else:
        clauses = [f"none of {len(policies)} policies failed an episode"]
    if unjudged.total():
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in unjudged.items() if count)
        clauses.append(f"{_counted(unjudged.total(), 'episode')} could not be judged ({kinds})")

    sentence = "; ".join(clauses) + "."
    if failing:
        return OverallVerdict("Failed", sentence)
    return OverallVerdict("Passed" if policies and not unjudged.total() else "Incomplete", sentence)


def _clause(name: str, policy: PolicySummary, collisions: int) -> str:
    judged = _counted(policy["passed"] + policy["failed"], "episode")
    if policy["failed"]:
        crashes = f", with {_counted(collisions, 'collision')}" if collisions else ""
        return f"{name} failed {policy['failed']:,} of {judged}{crashes}"
    return f"{name} passed {policy['passed']:,} of {judged}" if policy["passed"] else f"{name} has no verdict"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
