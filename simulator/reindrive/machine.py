"""What this process may use of the machine."""

import contextlib
import os
import resource
from pathlib import Path


def core_count() -> int:
    """Within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, -(-int(quota) // int(period)))
    return cores


def memory_bytes() -> int:
    """Within a container's limit."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def process_memory_bytes() -> int:
    """Within this process's own limits too, such as `ulimit -v`."""
    limits = [resource.getrlimit(which)[0] for which in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([memory_bytes(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])
