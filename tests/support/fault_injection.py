"""What tests/jobs/test_endurance.py runs inside namespaces. Each prints what it saw as JSON."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from support.jobs import batch, contents, finished_runs, output_of, wait_for_runs, wait_until


def lose_a_node(job, output):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert all(name == "lo" or not psutil.net_if_stats()[name].isup for _, name in socket.if_nameindex())
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/mnt"], check=True)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_TMPDIR="/mnt", RAY_raylet_start_wait_time_s="120")
    # Ray must not even try to reach outside. Without this file it asks which cloud it is on, at the metadata address.
    Path("/mnt/ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # Unless held to loopback, it finds its own address from the route to a public one.
    os.environ.update(HOME="/mnt", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    Path("/mnt/nsswitch.conf").write_text("hosts: files\n")
    subprocess.run(["mount", "--bind", "/mnt/nsswitch.conf", "/etc/nsswitch.conf"], check=True)
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=True)
    cluster.add_node(include_dashboard=False)
    head = set(psutil.pids())
    cluster.add_node()
    (raylet,) = (each for each in psutil.process_iter() if each.name() == "raylet" and each.pid not in head)

    def busy_workers():
        running = (each for each in psutil.process_iter(["cmdline", "ppid"]) if each.info["ppid"] == raylet.pid)
        return [each for each in running if "Worker.run" in " ".join(each.info["cmdline"] or ())]

    with batch(job, output, "--ray", cluster.address) as runner:
        wait_for_runs(runner, output, 40)
        busy = wait_until(busy_workers, runner)
        for process in (raylet, *busy):
            process.kill()
        seen = {"workers_killed": len(busy), "finished_at_loss": len(finished_runs(output))}
        print(text := output_of(runner))
    assert runner.returncode == 0, text
    return seen


def fill_the_disk(job, disk, expected):
    """The disk first runs out amid the runs, and then amid the exports."""
    needed = sum(path.stat().st_blocks * 512 for path in (expected / "runs").rglob("*") if path.is_file())
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
    stops, output = [], disk / "out"
    for size in (needed // 2, needed + 100_000, 10 * needed):
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        with batch(job, output, "--workers", "2") as runner:
            text = output_of(runner)
        if runner.returncode:
            stop = {"output": text, "finished": len(finished_runs(output)), "names": sorted(os.listdir(output))}
            stops.append(stop | {"files": contents(output)})
    return {"stops": stops, "files": contents(output)}


if __name__ == "__main__":
    fault = {"lose_a_node": lose_a_node, "fill_the_disk": fill_the_disk}[sys.argv[1]]
    print(json.dumps(fault(*map(Path, sys.argv[2:]))))
