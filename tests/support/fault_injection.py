"""What tests/jobs/test_endurance.py runs inside namespaces. Each prints what it saw as JSON."""

import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from support.jobs import batch, contents, finished_runs, output_of, wait_for_runs, wait_until

ADDRESS = "127.0.0.1:6399"


def lose_a_node(job, output):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert all(name == "lo" or not psutil.net_if_stats()[name].isup for _, name in socket.if_nameindex())
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/mnt"], check=True)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_TMPDIR="/mnt", RAY_raylet_start_wait_time_s="120")
    # A token for this cluster alone.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    start = [str(Path(sys.executable).with_name("ray")), "start", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
    start += ["--object-store-memory=80000000", "--disable-usage-stats"]
    subprocess.run([*start, "--head", "--port=6399", "--include-dashboard=false"], check=True, stdout=sys.stderr)
    head = set(psutil.pids())
    subprocess.run([*start, f"--address={ADDRESS}"], check=True, stdout=sys.stderr)
    (raylet,) = (each for each in psutil.process_iter() if each.name() == "raylet" and each.pid not in head)

    def busy_workers():
        return [each for each in raylet.children(recursive=True) if "Actor.run" in " ".join(each.cmdline())]

    with batch(job, output, "--ray", ADDRESS) as runner:
        wait_for_runs(runner, output, 40)
        busy = wait_until(busy_workers, runner)
        for process in (raylet, *busy):
            process.kill()
        seen = {"workers_killed": len(busy), "finished_at_loss": len(finished_runs(output))}
        print(text := output_of(runner))
    assert runner.returncode == 0, text
    import ray

    ray.init(ADDRESS)
    return seen | {"nodes_alive": sorted(node["Alive"] for node in ray.nodes())}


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
