"""The `${...}` expression language, evaluated by precedence climbing. Nothing here reaches Python's `eval`."""

import math
import operator
import re
from collections.abc import Callable

from reindrive_scenarios.scenario import ParameterValue as Value
from reindrive_scenarios.xmlfile import to_number
from reindrive_scene.support.errors import suggestion

MAX_DEPTH = 60
MAX_TEXT = 10_000


class ExpressionError(Exception):
    """The cause alone. Whoever evaluates adds the file and the line."""


_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<parameter>\$\w+)|(?P<word>[A-Za-z_]\w*)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<symbol>\*\*|[<>=!]=|&&|\|\||\S))""",
    re.ASCII,
)
_SYNONYMS = {"&&": "and", "||": "or", "!": "not"}
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "pi": math.pi}
_FUNCTIONS: dict[str, tuple[int, Callable[..., float]]] = {
    "round": (1, lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
    "floor": (1, math.floor),
    "ceil": (1, math.ceil),
    "sqrt": (1, math.sqrt),
    "pow": (2, math.pow),
    "sin": (1, math.sin),
    "cos": (1, math.cos),
    "tan": (1, math.tan),
    "asin": (1, math.asin),
    "acos": (1, math.acos),
    "atan": (1, math.atan),
    "sign": (1, lambda x: (x > 0) - (x < 0)),
    "abs": (1, abs),
    "min": (2, min),
    "max": (2, max),
}
_NOT, _NEGATE = 3, 7
_BINARY: dict[str, tuple[int, Callable[[float, float], float]]] = {
    "or": (1, lambda a, b: bool(a or b)),
    "and": (2, lambda a, b: bool(a and b)),
    "==": (4, operator.eq),
    "!=": (4, operator.ne),
    "<": (4, operator.lt),
    "<=": (4, operator.le),
    ">": (4, operator.gt),
    ">=": (4, operator.ge),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, operator.truediv),
    "%": (6, math.fmod),
    "**": (8, math.pow),
}


def as_text(value: Value) -> str:
    """A value as an XML attribute would spell it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_number(value: Value) -> float | None:
    """True is 1 and false is 0, as Euro NCAP's files expect."""
    if not isinstance(value, str):
        return to_number(str(value + 0))
    word = value.strip().lower()
    return float(word == "true") if word in ("true", "false") else to_number(value)


def evaluate(expression: str, lookup: Callable[[str], Value]) -> Value:
    """The value of what stands between `${` and `}`. `lookup` gives a parameter's value by its name."""
    if len(expression) > MAX_TEXT:
        raise ExpressionError(f"is longer than {MAX_TEXT} characters")
    parser = _Parser(expression, lookup)
    value = parser.expression(0, 0)
    if parser.tokens:
        raise ExpressionError(f"has an unexpected {parser.tokens[-1][1]!r}")
    return value


def _apply(name: str, function: Callable[..., float], *operands: Value) -> Value:
    numbers = [as_number(operand) for operand in operands]
    if None in numbers:
        if name in ("==", "!="):
            return (as_text(operands[0]) == as_text(operands[1])) == (name == "==")
        if name == "+" and len(joined := "".join(map(as_text, operands))) <= MAX_TEXT:
            return joined
        raise ExpressionError(f"applies {name} to {as_text(operands[numbers.index(None)])[:40]!r}, which is no number")
    if name in ("/", "%") and not numbers[1]:
        raise ExpressionError("divides by zero")
    try:
        result = function(*numbers)
    except (ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ExpressionError(f"has no finite value: {name} of {' and '.join(map(as_text, operands))}")
    return result if isinstance(result, bool) else float(result)


class _Parser:
    def __init__(self, expression: str, lookup: Callable[[str], Value]) -> None:
        found = [(str(match.lastgroup), match.group().strip()) for match in _TOKEN.finditer(expression.rstrip())]
        self.tokens = [(kind, _SYNONYMS.get(text, text)) for kind, text in reversed(found)]
        self._lookup = lookup

    def _take(self, symbol: str) -> bool:
        return bool(self.tokens and self.tokens[-1][1] == symbol and self.tokens.pop())

    def _expect(self, symbol: str) -> None:
        if not self._take(symbol):
            raise ExpressionError(f"lacks a {symbol!r}")

    def expression(self, binding: int, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise ExpressionError(f"is nested more than {MAX_DEPTH} deep")
        value = self._operand(depth + 1)
        while self.tokens and (name := self.tokens[-1][1]) in _BINARY and _BINARY[name][0] > binding:
            self.tokens.pop()
            strength, function = _BINARY[name]
            value = _apply(name, function, value, self.expression(strength - (name == "**"), depth + 1))
        return value

    def _operand(self, depth: int) -> Value:
        if not self.tokens:
            raise ExpressionError("ends where a value should follow")
        kind, text = self.tokens.pop()
        if kind == "number":
            return _apply(text, float, text)
        if kind == "parameter":
            return self._lookup(text[1:])
        if kind == "text":
            return text[1:-1]
        if text in ("-", "+"):
            return _apply("a sign", operator.neg if text == "-" else operator.pos, self.expression(_NEGATE, depth))
        if text == "not":
            return _apply(text, operator.not_, self.expression(_NOT, depth))
        if text == "(":
            value = self.expression(0, depth)
            self._expect(")")
            return value
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        if text in _FUNCTIONS:
            count, function = _FUNCTIONS[text]
            arguments = []
            for separator in "(" + "," * (count - 1):
                self._expect(separator)
                arguments.append(self.expression(0, depth))
            self._expect(")")
            return _apply(text, function, *arguments)
        if kind == "word":
            hint = suggestion(text, [*_FUNCTIONS, *_CONSTANTS])
            raise ExpressionError(f"uses the unknown name {text!r}. {hint} A parameter is written ${text}")
        raise ExpressionError(f"has an unexpected {text!r}")
