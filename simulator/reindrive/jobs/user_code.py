"""Which files and packages a user's class depends on, found by watching it load and run."""

import ast
import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from reindrive_scene.storage import is_scene
from reindrive_scene.support.checksums import checksum

WEIGHT_SUFFIXES = {".bin", ".ckpt", ".engine", ".h5", ".joblib", ".msgpack", ".npy", ".npz", ".onnx", ".pkl", ".pt"}
WEIGHT_SUFFIXES |= {".pth", ".safetensors", ".zip"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_listeners: list[list[tuple[Path, int]]] = []


class UserCode:
    """`spec` is `MODULE:CLASS` or `FILE.py:CLASS`. Any other, such as a built-in's name, depends on nothing."""

    def __init__(self, spec: str, base: Path) -> None:
        self._source = "" if "://" in spec else spec.rpartition(":")[0]
        self._base = base
        self._followed: set[str] = set()
        self._imported: set[str] = set()
        self.files: dict[str, str] = {}
        """Checksums, by path from the job's folder, as they were when each file was first used."""
        self.packages: dict[str, str] = {}
        """The versions of the installed packages that its own files import."""

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Also note the weights, and the files in the job's folder, that it reads and does not write."""
        if not self._source:
            yield
            return
        with self.running(), _files_opened() as opened:
            yield
        written = {path for path, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
        for path in {path for path, _ in opened} - written:
            if self._is_data(path):
                self._note(path)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = set(sys.modules)
        yield
        if self._source:
            self._follow({*(sys.modules.keys() - before), *self._own_modules()})

    def assume_neighbours(self) -> None:
        """For code that killed the process which was watching it: it may have imported any module near it."""
        if self._source:
            folder = (self._base / self._source).parent if self._source.endswith(".py") else self._base
            for path in (*folder.glob("*.py"), *folder.glob("[!.]*/*.py")):
                self._note(path)

    def _own_modules(self) -> list[str]:
        if not self._source.endswith(".py"):
            return [self._source]
        file = str((self._base / self._source).resolve())
        return [name for name, module in list(sys.modules.items()) if _file_of(module) == file]

    def _follow(self, names: set[str]) -> None:
        """Import statements are followed too, as another policy in this process may have loaded their modules."""
        waiting = names | self._imported
        while waiting:
            name = waiting.pop()
            file = _file_of(sys.modules.get(name))
            if file is None or name in self._followed or name.startswith("reindrive"):
                continue
            if not _is_installed(Path(file)):
                self._followed.add(name)
                self._note(Path(file))
                imported = set(_imports_of(sys.modules[name]))
                self._imported |= imported
                waiting |= imported
            elif name in self._imported and "." not in name and name not in sys.stdlib_module_names:
                self._followed.add(name)
                self.packages |= {each: installed_version(each) for each in _distributions().get(name, ())}

    def _is_data(self, path: Path) -> bool:
        if not path.is_file() or _is_installed(path) or path.suffix in (".py", ".pyc", ".nbi", ".nbc"):
            return False
        if any(map(is_scene, path.parents)):  # A donor, which is opened along with a generator.
            return False
        if path.is_relative_to(self._base):
            return not any(part.startswith(".") for part in path.relative_to(self._base).parts)
        return path.suffix.lower() in WEIGHT_SUFFIXES

    def _note(self, path: Path) -> None:
        name = os.path.relpath(path.parent.resolve() / path.name, self._base.resolve())
        if name not in self.files and path.is_file():
            self.files[name] = checksum(path)


def installed_version(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "none"


_distributions = functools.cache(importlib.metadata.packages_distributions)


def _file_of(module: ModuleType | None) -> str | None:
    """Read from its dictionary, as asking a lazy module for an attribute may import it."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _imports_of(module: ModuleType) -> Iterator[str]:
    """Every module that its import statements may stand for, with their packages."""
    try:
        tree = ast.parse(Path(module.__file__ or "").read_bytes())
    except (OSError, SyntaxError, ValueError):  # It is compiled, or has no file.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = []
            if isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError):
                    prefix = [importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)]
            for alias in node.names:
                parts = ".".join([*prefix, alias.name]).split(".")
                yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))


@contextlib.contextmanager
def _files_opened() -> Iterator[list[tuple[Path, int]]]:
    """Each file that Python opens meanwhile, with its flags."""
    _install_hook()
    opened: list[tuple[Path, int]] = []
    _listeners.append(opened)
    try:
        yield opened
    finally:
        _listeners.pop()


@functools.cache
def _install_hook() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event == "open" and not isinstance(arguments[0], int):
            _listeners[-1].append((Path(os.fsdecode(arguments[0])).absolute(), arguments[2]))

    sys.addaudithook(hear)
