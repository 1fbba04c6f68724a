import select
import subprocess
from contextlib import contextmanager


@contextmanager
def started(*command, **options):
    """A process, and the last word of the first line that it prints."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert select.select([process.stdout], [], [], 180)[0], f"{command} printed nothing"
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
