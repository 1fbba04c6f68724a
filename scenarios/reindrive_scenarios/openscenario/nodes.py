"""XML elements whose attributes are read through the parameters in scope, and whose faults name their line."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reindrive_scenarios.expressions import ExpressionError, as_number, as_text, evaluate
from reindrive_scenarios.scenario import ConstraintError
from reindrive_scenarios.scenario import ParameterValue as Value
from reindrive_scenarios.xmlfile import Element, read_xml
from reindrive_scene.support.errors import InputError, suggestion

EPSILON = 1e-6
"""Numbers this close are equal, so that rounding never decides the step at which a trigger fires."""

RULES: dict[str, Callable[[float, float], bool]] = {
    "equalTo": lambda a, b: abs(a - b) < EPSILON,
    "notEqualTo": lambda a, b: abs(a - b) >= EPSILON,
    "greaterThan": lambda a, b: a > b + EPSILON,
    "greaterOrEqual": lambda a, b: a > b - EPSILON,
    "lessThan": lambda a, b: a < b - EPSILON,
    "lessOrEqual": lambda a, b: a < b + EPSILON,
}
_INTEGER_TYPES = ("int", "integer", "unsignedInt", "unsignedShort")
TYPES = ("double", "string", "boolean", "dateTime", *_INTEGER_TYPES)
_REFERENCE = re.compile(r"\$(\w+)")
_MAX_CHAIN = 40


def compare(a: Value, rule: str, b: Value) -> bool:
    """Numbers by size, dates by time, and other text by spelling."""
    for convert in (as_number, as_timestamp):
        x, y = convert(a), convert(b)
        if x is not None and y is not None:
            return RULES[rule](x, y)
    first, second = as_text(a), as_text(b)
    return RULES[rule]((first > second) - (first < second), 0)


def as_timestamp(value: Value) -> float | None:
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Scope:
    """The parameters that one element declares. Each is evaluated when first used, so their order is free."""

    _numbers = itertools.count()

    def __init__(self, parent: "Scope | None" = None, assigned: Mapping[str, Value] | None = None) -> None:
        self.declarations: dict[str, Node] = {}
        self._parent, self._assigned = parent, assigned or {}
        self._values: dict[str, Value] = {}
        self._pending: list[str] = []
        self.notes: dict[str, None] = parent.notes if parent else {}
        self._number = next(self._numbers)

    def names(self) -> list[str]:
        return [*self.declarations, *(self._parent.names() if self._parent else [])]

    def owner(self, name: str) -> int:
        """A number that tells the scope that declares a name from all others."""
        return self._parent.owner(name) if self._parent and name not in self.declarations else self._number

    def lookup(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        scope: Scope | None = self
        while scope is not None and (name not in scope.declarations or name in scope._pending):
            scope = scope._parent
        if scope is not None:
            return scope._evaluate(name)
        if name in self._pending:
            chain = " -> ".join([*self._pending[self._pending.index(name) :], name])
            raise ExpressionError(f"is circular: {chain}")
        raise ExpressionError(f"uses the undeclared parameter {name!r}. {suggestion(name, self.names())}")

    def _evaluate(self, name: str) -> Value:
        if name not in self._values:
            if len(self._pending) > _MAX_CHAIN:
                raise ExpressionError(f"waits on a chain of more than {_MAX_CHAIN} parameters declared after it")
            declaration = self.declarations[name]
            self._pending.append(name)
            given = self._assigned.get(name)
            value = declaration.value("value") if given is None else declaration.resolve(name, given)
            kind, number = declaration.choice("parameterType", TYPES, "string"), as_number(value)
            if kind in _INTEGER_TYPES and number is not None and abs(number - round(number)) >= EPSILON:
                self.notes[
                    f"The parameter {name} is declared as {kind}, and its value {number:g} is used as it is."
                ] = None
                kind = "double"
            self._values[name] = declaration.typed(name, value, kind)
            self._pending.pop()
        return self._values[name]


@dataclass(frozen=True, slots=True)
class Node:
    element: Element
    path: Path
    scope: Scope
    via: tuple[Element, ...] = ()
    """The catalog entries through which this element was reached."""

    @classmethod
    def read(cls, path: Path) -> "Node":
        return cls(read_xml(path, "OpenSCENARIO"), path, Scope())

    @property
    def tag(self) -> str:
        return self.element.tag

    @property
    def where(self) -> str:
        return f"{self.path}:{self.element.sourceline}"

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self.where}: <{self.tag}> {cause}")

    def unknown(self, known: Collection[str]) -> InputError:
        return self.fault(f"is not something that OpenSCENARIO allows here. {suggestion(self.tag, known)}")

    def at(self, element: Element) -> "Node":
        return Node(element, self.path, self.scope, self.via)

    def find(self, path: str) -> "Node | None":
        element = self.element.find(path)
        return None if element is None else self.at(element)

    def all(self, path: str = "*") -> Iterator["Node"]:
        return map(self.at, self.element.iterfind(path))

    def need(self, path: str) -> "Node":
        found = self.find(path)
        if found is None:
            raise self.fault("is empty" if path == "*" else f"needs a <{path}>")
        return found

    def one_of(self, known: Collection[str]) -> "Node":
        """The single child, which must be one of the known."""
        child = self.need("*")
        if child.tag not in known:
            raise child.unknown(known)
        return child

    def only_has(self, *known: str) -> None:
        """Refuse children that would otherwise be skipped unseen, such as a misspelt trigger."""
        for child in self.all():
            if child.tag not in known:
                raise child.unknown(known)

    def declared_names(self) -> list[str]:
        return [declaration.name("name") for declaration in self.all("ParameterDeclarations/ParameterDeclaration")]

    def declare(self, assigned: Mapping[str, Value] | None = None) -> "Node":
        """This element with its own parameter declarations in scope, set to the `assigned` values and checked."""
        node = replace(self, scope=Scope(self.scope, assigned))
        declarations = node.scope.declarations
        for declaration in node.all("ParameterDeclarations/ParameterDeclaration"):
            declarations[declaration.name("name")] = declaration
        for name in assigned or ():
            if name not in declarations:
                raise InputError(f"{self.path}: declares no parameter {name!r}. {suggestion(name, declarations)}")
        for name, declaration in declarations.items():
            declaration._check_constraints(name, node.scope.lookup(name))
        return node

    def _check_constraints(self, name: str, value: Value) -> None:
        groups = [
            [(rule.choice("rule", RULES), rule.value("value")) for rule in group.all("ValueConstraint")]
            for group in self.all("ConstraintGroup")
        ]
        if groups and not any(all(compare(value, rule, limit) for rule, limit in group) for group in groups):
            allowed = ", or ".join(" and ".join(f"{rule} {as_text(limit)}" for rule, limit in g) for g in groups)
            raise ConstraintError(f"{self.where}: parameter {name} is {as_text(value)}, but must be {allowed}")

    def has(self, attribute: str) -> bool:
        return bool(self.element.get(attribute, "").strip())

    def name(self, attribute: str) -> str:
        """The name of a parameter or variable, which older files write with a dollar sign."""
        return self._raw(attribute).strip().removeprefix("$")

    def _raw(self, attribute: str) -> str:
        text = self.element.get(attribute)
        if text is None:
            spelt = [str(name) for name in self.element.attrib if str(name).lower() == attribute.lower()]
            raise self.fault(f"needs the attribute {attribute}" + (f", not {spelt[0]}" if spelt else ""))
        return text

    def resolve(self, label: str, text: Value) -> Value:
        if not isinstance(text, str) or "$" not in text:
            return text
        bare = text.strip()
        try:
            if bare.startswith("${"):
                if not bare.endswith("}"):
                    raise ExpressionError("lacks its closing brace")
                return evaluate(bare[2:-1], self.scope.lookup)
            if match := _REFERENCE.fullmatch(bare):
                return self.scope.lookup(match[1])
        except ExpressionError as error:
            raise self.fault(f"{label}={bare[:200]!r} {error}") from None
        return text

    def value(self, attribute: str) -> Value:
        return self.resolve(attribute, self._raw(attribute))

    def typed(self, label: str, value: Value, kind: str) -> Any:
        """A value as one of OpenSCENARIO's parameter types."""
        if kind in ("string", "dateTime"):
            return as_text(value)
        number = as_number(value)
        if kind == "boolean" and number in (0, 1):
            return bool(number)
        if kind == "double" and number is not None:
            return number
        whole = kind in _INTEGER_TYPES and number is not None and abs(number - round(number)) < EPSILON
        if whole and number is not None and (number >= 0 or not kind.startswith("unsigned")):
            return round(number)
        wanted = {"boolean": "true or false", "double": "a number"}.get(kind, f"a whole number ({kind})")
        raise self.fault(f"has {label}={as_text(value)[:200]!r}, which is not {wanted}")

    def _get(self, attribute: str, kind: str, default: Value | None) -> Any:
        if default is not None and not self.has(attribute):
            return default
        return self.typed(attribute, self.value(attribute), kind)

    def text(self, attribute: str, default: str | None = None) -> str:
        return self._get(attribute, "string", default)

    def number(self, attribute: str, default: float | None = None) -> float:
        return self._get(attribute, "double", default)

    def optional(self, attribute: str) -> float | None:
        return self.number(attribute) if self.has(attribute) else None

    def amount(self, attribute: str, default: float | None = None) -> float:
        """A number that may not be negative."""
        value = self.number(attribute, default)
        if value < 0:
            raise self.fault(f"has {attribute}={value:g}, which may not be negative")
        return value

    def integer(self, attribute: str, default: int | None = None) -> int:
        return self._get(attribute, "int", default)

    def flag(self, attribute: str, default: bool | None = None) -> bool:
        return self._get(attribute, "boolean", default)

    def choice(self, attribute: str, known: Collection[str], default: str | None = None) -> str:
        text = self.text(attribute, default).strip()
        if text in known:
            return text
        for word in known:
            if word.lower() == text.lower():
                return word
        raise self.fault(f"has {attribute}={text!r}. {suggestion(text, known)}")

    def file(self, attribute: str) -> Path:
        """A path as written on any system, taken from the folder of this element's file."""
        return self.path.parent / self.text(attribute).strip().replace("\\", "/")
