"""The HTML report: one page with its style, script and table inside it, which opens from disk."""

import json
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any

_NOT_SHOWN = ("recipe", "scene_folder", "pairing", "checksum", "terms")


def report_html(results: Mapping[str, Any]) -> str:
    """Users' text is only ever in the JSON block, and the script puts it on the page as text."""
    every = [*results["episodes"], *results["not_run"]]
    data = {
        "summary": results["summary"],
        "comparisons": results["comparisons"],
        "episodes": [{key: value for key, value in each.items() if key not in _NOT_SHOWN} for each in every],
        "terms": sorted({each["terms"] for each in results["episodes"] if each["terms"]}),
    }
    files = resources.files(__name__)
    page, style, drawing, tables = (
        (files / name).read_text(encoding="utf-8") for name in ("page.html", "style.css", "episode.js", "tables.js")
    )
    block = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(style=style, script=drawing + tables, data=block)
