"""Catalog folders, and the entries that references name in them."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.vocabulary import check_vocabulary
from reindrive_scenarios.xmlfile import Element, read_xml
from reindrive_scene.support.errors import InputError, suggestion

MAX_REFERENCES = 20_000
"""Entries may refer to entries, so a few small files could otherwise stand for an endless scenario."""


@lru_cache(maxsize=256)
def _read_catalog(path: Path, _modified: int) -> Element | None:
    return read_xml(path).find("Catalog")


class Catalogs:
    def __init__(self, root: Node, more_folders: Sequence[Path]) -> None:
        for folder in more_folders:
            if not folder.is_dir():
                raise InputError(f"{folder}: no such catalog folder")
        named = [directory.file("path") for directory in root.all("CatalogLocations/*/Directory")]
        self._folders = list(dict.fromkeys([*more_folders, *named]))
        self._searched_deeply = set(more_folders)
        self._problems: list[str] = []
        self._references = 0
        self.notes: dict[str, None] = {}

    @cached_property
    def _catalogs(self) -> dict[str, dict[str, tuple[Path, Element]]]:
        """Entries by catalog and name. A folder or file that cannot be read matters only if an entry is missed."""
        declared: dict[str, dict[str, tuple[Path, Element]]] = {}
        by_file: dict[str, dict[str, tuple[Path, Element]]] = {}
        for folder in self._folders:
            if not folder.exists():
                self._problems.append(f"{folder}: no such folder")
                continue
            for path in self._files(folder):
                try:
                    catalog = _read_catalog(path.absolute(), path.stat().st_mtime_ns)
                except InputError as error:
                    self._problems.append(str(error))
                    continue
                if catalog is None:
                    continue
                # Some tools refer to a catalog by the name of its file.
                for catalogs, name in ((declared, catalog.get("name", "")), (by_file, path.stem)):
                    for entry in catalog.iterfind("*"):
                        catalogs.setdefault(name, {}).setdefault(entry.get("name", ""), (path, entry))
        return {name: by_file.get(name, {}) | declared.get(name, {}) for name in declared | by_file}

    def _files(self, folder: Path) -> list[Path]:
        """Nearest first, as the first entry of a name holds."""
        if not folder.is_dir():  # openPASS names the file itself.
            return [folder] if folder.suffix.lower() == ".xosc" else []
        found = folder.rglob("*") if folder in self._searched_deeply else folder.iterdir()
        files = (file for file in found if file.suffix.lower() == ".xosc" and file.is_file())
        return sorted(files, key=lambda file: (len(file.parts), file))

    def entry(self, reference: Node, kinds: Collection[str]) -> Node:
        """The entry that a CatalogReference names, with its parameters assigned."""
        catalog, name = reference.text("catalogName"), reference.text("entryName")
        entries = self._catalogs.get(catalog)
        if entries is None or name not in entries:
            if entries is None:
                cause = f"names the catalog {catalog!r}, which is not found. Give its folder with --catalogs"
                cause += f". {suggestion(catalog, self._catalogs)}" if self._catalogs else "."
            else:
                cause = f"names {name!r}, which is not in the catalog {catalog}. {suggestion(name, entries)}"
            raise reference.fault(cause + "".join(f" Not read: {problem}." for problem in self._problems[:3]))
        path, element = entries[name]
        if element.tag not in kinds:
            raise reference.fault(f"names the {element.tag} {name!r} where a {' or '.join(kinds)} is needed")
        if element in reference.via:
            chain = " -> ".join(entry.get("name", "") for entry in (*reference.via, element))
            raise reference.fault(f"is circular: {chain}")
        self._references += 1
        if self._references > MAX_REFERENCES or len(reference.via) > 16:
            raise reference.fault(f"is past the limit of {MAX_REFERENCES} catalog references, nested 16 deep")
        entry = replace(reference, element=element, path=path, via=(*reference.via, element))
        self.notes.update(dict.fromkeys(check_vocabulary(entry)))
        assigned, declared = {}, entry.declared_names()
        for assignment in reference.all("ParameterAssignments/ParameterAssignment"):
            parameter = assignment.name("parameterRef")
            if parameter in declared:
                assigned[parameter] = assignment.value("value")
                continue
            cause = f"sets {parameter!r}, which {name} does not declare"
            if difflib.get_close_matches(parameter, declared, cutoff=0.8):
                raise assignment.fault(f"{cause}. {suggestion(parameter, declared)}")
            self.notes[f"{assignment.where}: {cause}, and so has no effect."] = None
        return entry.declare(assigned)

    def inline_or_entry(self, parent: Node, *kinds: str) -> Node:
        """The child of one of these kinds, or the catalog entry that stands in its place."""
        for child in parent.all():
            if child.tag in kinds:
                return child.declare()
            if child.tag == "CatalogReference":
                return self.entry(child, kinds)
        raise parent.fault(f"needs a <{'>, <'.join(kinds)}> or a <CatalogReference>")
