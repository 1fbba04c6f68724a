"""An edit file's `parameters`, and the `$name` and `${...}` that stand for them, as in OpenSCENARIO."""

import re
from collections.abc import Mapping
from typing import Any

from reindrive_scenarios.expressions import ExpressionError, as_text, evaluate
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scenarios.xmlfile import to_number
from reindrive_scene.support.errors import InputError, suggestion

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def with_parameters(content: dict[str, Any], given: Mapping[str, ParameterValue], source: str) -> dict[str, Any]:
    """A file's content with values in place of its parameters. In one that declares none, `$` is plain text."""
    declared = content.get("parameters") or {}
    if not isinstance(declared, dict):
        raise InputError(f"{source}: parameters: give each a name and its default, such as {{gap: 20}}")
    given = {name.removeprefix("$"): value for name, value in given.items()}
    for name in given:
        if name not in declared:
            hint = suggestion(name, declared) if declared else "It declares none under `parameters`."
            raise InputError(f"{source}: has no parameter {name!r}. {hint}")
    if not declared:
        return content | {"parameters": None}
    values = {}
    for name, value in (declared | given).items():
        if not _NAME.fullmatch(name):
            raise InputError(f"{source}: parameters: {name!r} may have only letters, digits and _, and no digit first")
        if not isinstance(value, ParameterValue) or value == "":
            raise InputError(f"{source}: parameters.{name}: needs one number or word as its value")
        values[name] = as_text(value)
    edits = {key: _filled(each, values, f"{source}: {key}") for key, each in content.items() if key != "parameters"}
    return edits | {"parameters": {name: _typed(text) for name, text in values.items()}}


def _filled(content: Any, values: Mapping[str, str], where: str) -> Any:
    if isinstance(content, list):
        return [_filled(each, values, f"{where}.{index}") for index, each in enumerate(content)]
    if isinstance(content, dict):
        filled = {_filled(key, values, where): _filled(each, values, f"{where}.{key}") for key, each in content.items()}
        if len(filled) < len(content):
            raise InputError(f"{where}: its parameters make two of its keys the same")
        return filled
    if not isinstance(content, str) or not content.startswith("$"):
        return content

    def lookup(name: str) -> str:
        if name not in values:
            raise ExpressionError(f"uses the unknown parameter {name!r}. {suggestion(name, values)}")
        return values[name]

    try:
        if content.startswith("${") and content.endswith("}"):
            return as_text(evaluate(content[2:-1], lookup))
        if not _NAME.fullmatch(content[1:]):
            raise ExpressionError('is no parameter\'s name. Write a sum in quotes, such as "${$gap + 5}"')
        return lookup(content[1:])
    except ExpressionError as error:
        raise InputError(f"{where}: {content[:60]!r} {error}") from None


def _typed(text: str) -> ParameterValue:
    number = to_number(text)
    return text if number is None or re.match(r"0\d", text) else number  # An id such as 007 is no number.
