"""A driving simulator that sees like a real camera. docs/python.md lists its names.

They are imported on first use, so that the command line starts quickly and only training needs PyTorch.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

# As `lazy_loader.attach_stub` does, which cannot take names from other packages.
_HOMES = {
    name.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for name in statement.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
