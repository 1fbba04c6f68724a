"""Reading XML that others wrote, with no entities, no network and errors that name the line, and writing our own."""

import math
from pathlib import Path
from typing import TypeAlias

import numpy as np
from lxml import etree

from reindrive_scene.support.errors import InputError

Element: TypeAlias = etree._Element

MAX_BYTES = 256 * 2**20
MAX_MAGNITUDE = 1e12
"""Larger than any coordinate or time, and small enough that no product of such numbers overflows."""

# Published files have these faults, and their meaning is not in doubt.
_HARMLESS = ("ERR_HYPHEN_IN_COMMENT", "WAR_NS_URI", "NS_ERR_UNDEFINED_NAMESPACE")


def read_xml(path: Path, root_tag: str | None = None) -> Element:
    """The root element, with comments and namespaces removed."""
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES // 2**20} MiB")
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, recover=True
    )
    data = path.read_bytes().lstrip()
    if not data:
        raise InputError(f"{path}: is empty")
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: is not well-formed XML: {error}") from None
    dtd = None if root is None else root.getroottree().docinfo.internalDTD
    if dtd is not None and any(True for _ in dtd.iterentities()):  # type: ignore[union-attr]
        raise InputError(f"{path}: declares XML entities, which are refused as unsafe. Remove its DOCTYPE")
    for fault in parser.error_log.filter_from_errors():
        if fault.type_name not in _HARMLESS:
            raise InputError(f"{path}:{fault.line}: is not well-formed XML: {fault.message.strip()}")
    if root is None:
        raise InputError(f"{path}: holds no XML element")
    if root.tag.startswith("{"):
        for element in root.iter("*"):
            element.tag = element.tag.rpartition("}")[2]
    if root_tag is not None and root.tag != root_tag:
        raise InputError(f"{path}: is not an {root_tag} file: its root element is <{root.tag}>")
    return root


def to_number(text: str) -> float | None:
    """The number that the text spells, or None if it spells none, or NaN. Huge ones are capped."""
    try:
        value = float(text)
    except ValueError:
        return None
    if math.isnan(value) or "_" in text:
        return None
    return value if -MAX_MAGNITUDE < value < MAX_MAGNITUDE else math.copysign(MAX_MAGNITUDE, value)


def add(parent: Element, tag: str, /, **attributes: object) -> Element:
    def spelt(value: object) -> str:
        return repr(round(float(value), 6) + 0.0) if isinstance(value, float | np.floating) else str(value)

    return etree.SubElement(parent, tag, {name: spelt(value) for name, value in attributes.items()})


def xml_text(root: Element) -> str:
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + etree.tostring(root, encoding="unicode", pretty_print=True)


def printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(character if character.isprintable() else " " for character in text)
