"""Servers for tests: on a thread, or as the real command."""

import queue
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from reindrive.server.serving import serve
from reindrive_bridge.service import Service
from support.processes import started

ANY_PORT = "tcp://127.0.0.1:0"


@contextmanager
def _on_thread(run):
    listening = queue.Queue()
    thread = threading.Thread(target=run, args=(listening.put,), daemon=True)
    thread.start()
    service = listening.get(timeout=30)
    try:
        yield service.address
    finally:
        service.stop()
        thread.join(60)
        assert not thread.is_alive(), "the service did not stop"


def serving(scenes=(), bind=ANY_PORT, **options):
    """The address of the simulator's server."""
    return _on_thread(lambda ready: serve(scenes, bind=bind, on_listening=ready, **options))


def answering(new_session, bind=ANY_PORT, **options):
    """The address of a bare service."""

    def run(ready):
        with Service(bind, **options) as service:
            ready(service)
            service.run(new_session)

    return _on_thread(run)


def serve_command(*arguments, **options):
    return started(Path(sys.executable).with_name("reindrive"), "serve", "--bind", ANY_PORT, *arguments, **options)
