"""The HTML report: one page with its style, scripts and results inside it, which opens from disk or any server."""

import html
import json
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any

from reindrive.driving.records import Results
from reindrive.driving.report.verdict import overall_verdict
from reindrive.driving.summaries import how_it_passed

_SCRIPTS = ("common", "address", "summary", "filters", "grid", "list", "plots", "top_view", "player", "episode", "main")
_SHOWN = {
    *("policy", "scene", "scenario", "variant", "seed", "pairing", "folder", "videos", "generator", "notes"),
    *("status", "reason", "finding", "criteria", "twin", "duration", "min_observed", "road_source"),
    *("collision", "at_fault", "impact_speed", "speed_reduction", "min_time_to_collision", "min_gap", "off_road"),
    *("progress", "comfort", "neuroncap", "hd_score"),
}
"""The page is handed on, so it holds these keys of an episode and no others."""


def report_html(results: Results) -> str:
    """Users' text is escaped in the verdict. Otherwise it is only in the JSON block, and is put on the page as text."""
    data = {
        "summary": results["summary"],
        "comparisons": results["comparisons"],
        "episodes": [_shown(each) for each in (*results["episodes"], *results["not_run"])],
        "terms": sorted({each["terms"] for each in results["episodes"] if each["terms"]}),
    }
    verdict = overall_verdict(results)
    page = Template(_read("page.html")).substitute(
        word=verdict.word,
        tone=verdict.word.lower(),
        sentence=html.escape(verdict.sentence),
        style=_read("style.css"),
        script="\n".join(_read(f"{name}.js") for name in _SCRIPTS),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return page.encode(errors="replace").decode()  # A name may come from a file's, which need not be Unicode.


def _shown(episode: Mapping[str, Any]) -> dict[str, Any]:
    shown = {key: value for key, value in episode.items() if key in _SHOWN}
    if episode["status"] == "passed":
        shown["reason"] = how_it_passed(episode)
    return shown | {"parameters": episode.get("parameters") or _parameters_of_format_1(episode["recipe"])}


def _parameters_of_format_1(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 kept only what was asked for, and not the values that a permutation stood for."""
    asked = {"index": recipe.get("index"), "shift": recipe.get("shift") or None, "ego_speed": recipe.get("ego_speed")}
    return recipe.get("parameters", {}) | {name: value for name, value in asked.items() if value is not None}


def _read(name: str) -> str:
    return (resources.files(__name__) / name).read_text(encoding="utf-8")
