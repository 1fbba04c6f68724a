"""Serve msgpack-rpc and the streams on 127.0.0.1."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

import msgpack

from . import wire
from .api import FREE_STEP, Api, lookup
from .streams import Streams
from .world import Refused

log = logging.getLogger("carla_standin")


def answer(api: Api, name: str, arguments: list[Any]) -> tuple[str | None, Any]:
    """The error and result fields of a reply; the result is in CARLA's own envelope."""
    try:
        value = lookup(api, name)(*arguments)
    except Refused as error:
        log.warning("%s: %s", name, error)
        return None, [[0, [str(error)]]]
    except Exception as error:
        log.exception("%s failed", name)
        return repr(error), None
    if name == "apply_batch":
        return None, value
    return None, [[False]] if value is None else [[1, value]]


async def serve_calls(api: Api, streams: Streams, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    unpacker = msgpack.Unpacker()
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            unpacker.feed(data)
            for _, call_id, name, (_no_wait, *arguments) in unpacker:
                log.debug("%s", name)
                await streams.settle()
                writer.write(msgpack.packb([1, call_id, *answer(api, name, arguments)]))
                await writer.drain()


async def serve(maps: Path, town: str, port: int) -> None:
    streams = Streams()
    stream_server = await asyncio.start_server(streams.serve, wire.HOST, 0)
    streams.port = stream_server.sockets[0].getsockname()[1]
    api = Api(maps, town, streams)
    handler = functools.partial(serve_calls, api, streams)
    async with stream_server, await asyncio.start_server(handler, wire.HOST, port) as server:
        print(f"listening on {wire.HOST}:{server.sockets[0].getsockname()[1]}", flush=True)
        while True:
            await asyncio.sleep(FREE_STEP)
            if not api.get_episode_settings()[0]:  # asynchronous mode runs by itself
                api.tick_cue()


def main() -> None:
    parser = argparse.ArgumentParser(prog="carla_standin", description=__doc__)
    parser.add_argument("--maps", type=Path, required=True, help="folder of NAME.xodr files")
    parser.add_argument("--town", default="Town01")
    parser.add_argument("--port", type=int, default=2000, help="0 picks a free port")
    parser.add_argument("--verbose", action="store_true", help="log every call")
    args = parser.parse_args()
    logging.basicConfig(format="%(levelname)s %(message)s")
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(args.maps, args.town, args.port))


if __name__ == "__main__":
    main()
