"""TFRecord framing: a length, its checksum, the payload and its checksum."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from reindrive_scene.support.errors import InputError

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_OTHER_FORMATS = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it first",
    b"PK\x03\x04": "is a zip archive. Unpack it first",
    b"version http": "is a Git LFS pointer, not the log itself",
}


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def framed(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _masked_crc(len(payload).to_bytes(8, "little")))
    return header + payload + _CHECKSUM.pack(_masked_crc(payload))


@dataclass(frozen=True)
class Record:
    path: Path
    number: int
    offset: int
    length: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            payload, checksum = file.read(self.length), file.read(_CHECKSUM.size)
        if checksum != _CHECKSUM.pack(_masked_crc(payload)):
            raise InputError(f"{self.path}: is corrupt: frame {self.number} fails its checksum")
        return payload


def records(path: Path) -> Iterator[Record]:
    """Walk the headers, without reading the payloads."""
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path}: is empty")
    with path.open("rb") as file:
        number = 0
        while header := file.read(_HEADER.size):
            whole = f". Frames 0:{number} come before that" if number else ""
            length, checksum = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if checksum != _masked_crc(header[:8]):
                if not number:
                    causes = (cause for magic, cause in _OTHER_FORMATS.items() if header.startswith(magic))
                    raise InputError(f"{path}: {next(causes, 'is not a TFRecord file, or its start is corrupt')}")
                if len(header) == _HEADER.size:
                    raise InputError(f"{path}: is corrupt: the header of frame {number} fails its checksum{whole}")
            offset = file.tell()
            if offset + length + _CHECKSUM.size > size:
                raise InputError(f"{path}: is truncated: it ends inside frame {number}{whole}")
            yield Record(path, number, offset, length)
            file.seek(offset + length + _CHECKSUM.size)
            number += 1
