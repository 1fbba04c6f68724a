"""Results as JUnit XML: a suite for each policy, and a case for each episode."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from reindrive.driving.summaries import explanation
from reindrive.status import Status

_ELEMENTS = {Status.FAILED: "failure", Status.INVALID: "error", Status.ERROR: "error", Status.REFUSED: "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_SCORES = (
    *("collision", "at_fault", "impact_speed", "speed_reduction", "min_time_to_collision", "off_road"),
    *("progress", "comfort", "neuroncap", "hd_score", "criteria", "parameters", "notes", "folder"),
)
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit_xml(results: Mapping[str, Any]) -> bytes:
    """A policy's failure is a `failure`. What is not its fault is an `error`, or `skipped` if it was refused."""
    root = ElementTree.Element("testsuites", name="reindrive drive")
    suites = {name: ElementTree.SubElement(root, "testsuite", name=_text(name)) for name in results["summary"]}
    names: Counter[tuple[str, str, str]] = Counter()
    for each in [*results["episodes"], *results["not_run"]]:
        name = f"{each['scenario']} [{', '.join(filter(None, [each['variant'], 'seed ' + str(each['seed'])]))}]"
        names[key := (each["policy"], each["scene"], name)] += 1
        name += f" #{names[key]}" if names[key] > 1 else ""  # CI servers merge cases of one name.
        case = ElementTree.SubElement(
            suites[each["policy"]], "testcase", classname=_text(f"{each['policy']}.{each['scene']}"), name=_text(name)
        )
        if tag := _ELEMENTS.get(each["status"]):
            kind = {} if tag == "skipped" else {"type": each.get("end", "simulator_fault")}
            ElementTree.SubElement(case, tag, kind, message=_text(each["reason"])).text = _text(explanation(each))
        if "end" in each:
            ElementTree.SubElement(case, "system-out").text = "\n".join(
                f"{key}: {json.dumps(each[key])}" for key in _SCORES if key in each
            )
    for element in [root, *suites.values()]:
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def _text(given: str) -> str:
    return _NOT_XML.sub("\ufffd", given)
