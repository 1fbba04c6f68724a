"""Run as `unshare --net python -m support.isolated_carla MAPS TOWN SCENE COMMAND...`.

It starts the CARLA stand-in and `reindrive serve` on their default ports, and runs the command beside them. The
namespace has only loopback, which keeps the traffic manager private: it listens on every interface.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

from support.carla_worlds import TESTS, standin_command
from support.processes import started


def main(maps, town, scene, *command):
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        sys.exit("this must run in a network namespace of its own")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with (
        started(*standin_command(maps, town, port=2000), cwd=TESTS),
        started(Path(sys.executable).with_name("reindrive"), "serve", scene) as (server, _),
    ):
        environment = os.environ | {"SERVER_PID": str(server.pid)}
        return subprocess.run(command, env=environment, timeout=300).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
