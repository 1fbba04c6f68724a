"""Reading the YAML files that users write into checked models."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from reindrive_scene.support.errors import InputError, complaint, suggestion

MAX_FILE_BYTES = 2_000_000
MAX_VALUES = 1_000_000
"""Counted with aliases spelt out, which a small file can multiply without end."""

_Item = TypeVar("_Item")
OneOrMore = Annotated[list[_Item], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
Version1 = Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]


class YamlModel(BaseModel):
    """A section of a file. It refuses keys that it does not know, takes a null for a key left out, and may be empty."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return {} if given is None or given == "" else given


_Model = TypeVar("_Model", bound=YamlModel)


class _YamlLoader(yaml.BaseLoader):
    """Reads values as text or null, so that ids such as 007 or `no` stay as written, and refuses repeated keys."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._merged = 0
        indents = re.finditer(r"(?:^\ufeff?|(?<=\r))[ \t]++(?=[^\s#])", self.buffer, re.MULTILINE)
        self._indentation = {place for indent in indents if "\t" in indent[0] for place in range(*indent.span())}

    def peek(self, index: int = 0) -> str:
        """YAML allows a tab wherever a space separates, and PyYAML does not. Only a tab that indents is ambiguous."""
        character: str = super().peek(index)
        if character == "\t" and (self.flow_level or self.pointer + index not in self._indentation):
            return " "
        return character

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if value.value in ("null", "Null", "NULL", "~") and not value.style:
                mapping[key.value] = None
        bases = mapping.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise yaml.MarkedYAMLError(problem="<< takes sections to merge", problem_mark=node.start_mark)
            self._merged += len(base)
            if self._merged > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"over {MAX_VALUES} keys are merged", problem_mark=node.start_mark)
            mapping = base | mapping
        return mapping


def load_yaml(path: str | os.PathLike[str], model: type[_Model]) -> _Model:
    """Every value reaches the model as text, and the model's types say what it means."""
    return validated(read_yaml(path, model), model, str(path))


def read_yaml(path: str | os.PathLike[str], model: type[YamlModel]) -> dict[str, Any]:
    """The content of a file that is meant for `model`, not yet checked against it."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path}: may be at most {MAX_FILE_BYTES // 10**6} MB")
        content = yaml.load(text, _YamlLoader)
        count = _count(content, {})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{path}{line}: not valid YAML: {problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not YAML text in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from error
    if count > MAX_VALUES:
        raise InputError(f"{path}: its aliases stand for more than {MAX_VALUES} values")
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no `key: value` lines. Its keys can be: {', '.join(model.model_fields)}")
    return content


def validated(content: Any, model: type[_Model], source: str) -> _Model:
    """`content` as a model, or an error that starts with `source`."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{source}: " + "; ".join(map(complaint, error.errors()[:3]))) from None


def _count(content: Any, counted: dict[int, int]) -> int:
    if not isinstance(content, dict | list):
        return 1
    if id(content) not in counted:
        children = content.values() if isinstance(content, dict) else content
        counted[id(content)] = 1 + sum(_count(child, counted) for child in children)
    return counted[id(content)]
