"""Addresses and CURVE keys. Only loopback is ever used without keys."""

from __future__ import annotations

import ipaddress
import json
import os
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Union

import zmq
from zmq.utils import z85

from reindrive_bridge.errors import Refused

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
KEYS_VARIABLE = "REINDRIVE_KEYS"
KEY_FORMAT = 1
FilePath = Union[str, "os.PathLike[str]"]


@dataclass(frozen=True)
class Keys:
    """One side's key pair, and the public key of the only peer that it trusts."""

    public: bytes
    secret: bytes = field(repr=False)
    peer: bytes


def write_keys(folder: Path) -> None:
    """Write a new `server.key` and `client.key`, readable by their owner alone."""
    server, client = zmq.curve_keypair(), zmq.curve_keypair()
    for role, (public, secret), (peer, _) in (("server", server, client), ("client", client, server)):
        keys = {"public": public.decode(), "secret": secret.decode(), "peer": peer.decode()}
        with open(folder / f"{role}.key", "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"format_version": KEY_FORMAT, "role": role, **keys}, file, indent=2)


def read_keys(path: FilePath, role: str) -> Keys:
    """Read the `server` or `client` key file, given the file or its folder."""
    file = Path(os.path.expanduser(path))
    if file.is_dir():
        file /= f"{role}.key"
    try:
        with file.open("rb") as opened:
            stored = json.loads(opened.read(1 << 16))
        if stored["format_version"] != KEY_FORMAT:
            raise Refused(
                f"{file}: has key format {stored['format_version']}, and this release reads format {KEY_FORMAT}"
            )
        if stored["role"] != role:
            raise Refused(f"{file}: holds the {stored['role']}'s keys, and {role}.key is needed here")
        keys = [stored[name].encode() for name in ("public", "secret", "peer")]
        if any(len(z85.decode(key)) != 32 for key in keys):
            raise ValueError
    except OSError as error:
        raise Refused(f"{file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, struct.error):
        raise Refused(f"{file}: is not a key file made by `reindrive keys`") from None
    return Keys(*keys)


def checked_endpoint(address: str, keys: Keys | None) -> str:
    """The address as ZeroMQ takes it. Names other than `localhost` count as remote, whatever they resolve to."""
    match = re.fullmatch(r"tcp://([\w.-]+|\*|\[[0-9A-Fa-f:.]+\]):(\d{1,5})/?", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise Refused(f"{address!r} is not an address of the form tcp://HOST:PORT")
    host = "127.0.0.1" if match[1].lower() == "localhost" else match[1]
    if keys is None and not _is_loopback(host):
        raise Refused(
            f"{address} is not on loopback, so it needs keys. Make them with `reindrive keys DIR`, give the server "
            f"--keys DIR/server.key, and set {KEYS_VARIABLE} to a copy of DIR/client.key for each client"
        )
    return f"tcp://{host}:{int(match[2])}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
