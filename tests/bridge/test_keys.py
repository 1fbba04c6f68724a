"""Nothing here listens on, or connects to, anything but loopback."""

import pytest
from typer.testing import CliRunner

from reindrive.cli import app
from reindrive.server.keys import make_keys
from reindrive_bridge.connection import Connection
from reindrive_bridge.errors import Refused, Unreachable
from reindrive_bridge.security import checked_endpoint, read_keys
from reindrive_scene.support.errors import InputError
from support.bridge import serving


@pytest.fixture
def keys(tmp_path):
    assert CliRunner().invoke(app, ["keys", str(tmp_path / "my keys")]).exit_code == 0
    return tmp_path / "my keys"


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "192.0.2.1", "eth0", "127.0.0.1.example", "0"])
def test_any_address_but_loopback_needs_keys(host, keys):
    address = f"tcp://{host}:5555"
    with pytest.raises(Refused, match="reindrive keys"):
        checked_endpoint(address, None)
    assert checked_endpoint(address, read_keys(keys, "server")) == address


@pytest.mark.parametrize("address", ["127.0.0.1:1", "tcp://127.0.0.1", "tcp://127.0.0.1:70000", "tcp://lo;[::1]:1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(Refused, match="tcp://HOST:PORT"):
        checked_endpoint(address, None)


def test_only_the_matching_client_key_gets_in(keys, tmp_path, monkeypatch):
    make_keys(tmp_path / "other")
    ours, theirs = read_keys(keys, "client"), read_keys(tmp_path / "other", "client")
    knows_the_server = tmp_path / "stranger.key"
    knows_the_server.write_text(
        (tmp_path / "other/client.key").read_text().replace(theirs.peer.decode(), ours.peer.decode())
    )
    with serving(keys=keys / "server.key") as address:
        for wrong in (None, tmp_path / "other/client.key", knows_the_server):
            with pytest.raises(Unreachable, match="keys"):
                Connection(address, keys=wrong, timeout=1.5).call("info")
        monkeypatch.setenv("REINDRIVE_KEYS", str(keys / "client.key"))
        with Connection(address.replace("127.0.0.1", "localhost")) as connection:
            assert connection.call("info")["generator"]["name"] == "reproject"


def test_keys_are_private_and_never_replaced_unasked(keys):
    assert {file.name: file.stat().st_mode & 0o777 for file in keys.glob("*.key")} == {
        "server.key": 0o600,
        "client.key": 0o600,
    }
    before = read_keys(keys, "server")
    with pytest.raises(InputError, match="--overwrite"):
        make_keys(keys)
    assert read_keys(keys, "server") == before
    assert before.secret.decode() not in repr(before)


def test_a_key_file_survives_an_editor_and_a_wrong_one_is_named(keys):
    file, before = keys / "client.key", read_keys(keys, "client")
    text = file.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text(text, encoding, newline="\r\n")
        assert read_keys(file, "client") == before
    bad_keys = "short", "#" * 40, "é" * 40
    for damaged in ("", "[]", "[" * 5000, text[:-30], *(text.replace(before.peer.decode(), bad) for bad in bad_keys)):
        file.write_text(damaged)
        with pytest.raises(Refused, match=r"client\.key: is not a key file"):
            read_keys(file, "client")
    with pytest.raises(Refused, match="holds the server's keys"):
        read_keys(keys / "server.key", "client")
    with pytest.raises(Refused, match="No such file"):
        read_keys(keys / "absent", "client")
