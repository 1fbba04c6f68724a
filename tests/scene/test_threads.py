import os
import subprocess
import sys

INTERRUPTED_START = """
import threading
from reindrive_scene.support.threads import threaded

def start_then_exit(thread, start=threading.Thread.start):
    start(thread)
    raise SystemExit(7)

threading.Thread.start = start_then_exit
list(threaded(abs, range(9)))
"""


def test_an_interrupt_while_the_first_thread_starts_still_ends_the_process():
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_START], env=environment, timeout=60).returncode == 7
