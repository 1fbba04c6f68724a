"""What this process may use of the machine."""

import contextlib
import math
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
    """Within a container's limit, and what Slurm gave the job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    # In megabytes, of which 0 asks for the whole machine.
    for names in (
        ["SLURM_MEM_PER_NODE"],
        ["SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"],
        ["SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"],
    ):
        with contextlib.suppress(KeyError, ValueError):
            limits.append(2**20 * math.prod(int(os.environ[name]) for name in names))
    return min(limit for limit in limits if limit > 0)


def process_memory_bytes() -> int:
    """Within this process's own limits too, such as `ulimit -v`."""
    limits = [resource.getrlimit(which)[0] for which in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([memory_bytes(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])
