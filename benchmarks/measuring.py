"""Wall time and peak memory of a process, for the other benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

REINDRIVE = Path(sys.executable).with_name("reindrive")


class Cost(NamedTuple):
    time: float
    megabytes: float
    """The peak of the largest process."""

    def __str__(self) -> str:
        return f"{self.time:.{0 if self.time >= 10 else 1}f} | {self.megabytes:,.0f}"


def peak_megabytes(process: subprocess.Popen) -> float:
    """Wait for a process to end."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss / 1024


def command(*arguments: object, **environment: str) -> Cost:
    """Run `reindrive`, which must succeed. The time is in seconds, and includes start-up."""
    with tempfile.TemporaryFile("w+") as said:
        begun = time.perf_counter()
        words = [str(REINDRIVE), *map(str, arguments)]
        process = subprocess.Popen(words, stdout=said, stderr=said, env=os.environ | environment)
        megabytes = peak_megabytes(process)
        if process.returncode:
            said.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{said.read()}")
        return Cost(time.perf_counter() - begun, megabytes)
