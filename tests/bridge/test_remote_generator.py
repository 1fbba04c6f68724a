import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from reindrive.server import clips
from reindrive_generator.generator import Generator, Stream
from reindrive_generator.registry import open_generator
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.support.errors import InputError
from support.bridge import serve_command, serving

CAMERA = Camera.pinhole("front", 24, 16, fov=1.2)


def conditions(seed, camera=CAMERA):
    random, shape = np.random.default_rng(seed), (camera.height, camera.width)
    unknown = random.random(shape) < 0.2
    image = random.integers(0, 256, (*shape, 3), np.uint8) * ~unknown[..., None]
    masks = {"unknown": unknown, "edited": np.zeros(shape, bool), "classes": random.integers(0, 4, shape, np.uint8)}
    return Conditions(camera=camera, time=seed / 10, reprojected=image, depth=np.full(shape, 9, np.float32), **masks)


class Smear(Stream):
    def __init__(self, seed):
        self.picture = np.full((16, 24, 3), seed, np.uint8)

    def step(self, conditions):
        if conditions.time < 0:
            raise InputError("time runs backwards")
        self.picture += conditions.reprojected + np.uint8(conditions.camera.fx + 10 * conditions.time)
        return self.picture


class ReadsAhead(Generator):
    """Like a video model: its streams remember, and a clip's frames depend on later ones."""

    name, channels = "reads-ahead", frozenset({Channel.REPROJECTED})

    def __init__(self):
        self.unwound = threading.Event()

    def stream(self, *, seed=0):
        return Smear(seed)

    def clip(self, conditions, *, seed=0):
        stream, source = Smear(seed), iter(conditions)
        try:
            while chunk := list(itertools.islice(source, 5)):
                yield from [stream.step(item).copy() for item in chunk[::-1]][::-1]
        finally:
            self.unwound.set()


@pytest.fixture
def pair():
    local = ReadsAhead()
    with serving(generator=local) as address:
        yield local, open_generator(address, timeout="5")


def test_interleaved_streams_give_the_local_frames(pair):
    local, remote = pair
    assert (remote.name, remote.channels) == (local.name, local.channels)
    streams = [(local.stream(seed=seed), remote.stream(seed=seed)) for seed in (1, 2)]
    for tick, (here, there) in zip(range(10), itertools.cycle(streams)):
        np.testing.assert_array_equal(there.step(conditions(tick)), here.step(conditions(tick)))


@pytest.mark.parametrize("reply_bytes", [1, clips.REPLY_BYTES])
@pytest.mark.parametrize("count", [0, 1, 5, 12])
def test_interleaved_clips_give_the_local_frames(pair, count, reply_bytes, monkeypatch):
    monkeypatch.setattr(clips, "REPLY_BYTES", reply_bytes)
    here, there = (
        list(zip(*(generator.clip(map(conditions, range(count)), seed=seed) for seed in (3, 4)), strict=True))
        for generator in pair
    )
    assert len(there) == count
    np.testing.assert_array_equal(there, here)


def test_a_clip_reads_no_further_ahead_than_locally_and_is_released_when_abandoned(pair):
    local, remote = pair
    ticks = itertools.count()
    clip = remote.clip(map(conditions, ticks))
    next(clip)
    assert next(ticks) == 5
    clip.close()
    assert local.unwound.wait(60)


def test_the_generators_own_refusals_and_bad_conditions_reach_the_caller(pair):
    _, remote = pair
    backwards = replace(conditions(0), time=-1)
    with pytest.raises(InputError, match="time runs backwards"):
        list(remote.clip([backwards]))
    stream = remote.stream()
    for bad, message in [
        (backwards, "time runs backwards"),
        (replace(conditions(0), time=np.nan), "conditions.time"),
        (replace(conditions(0), reprojected=None), "needs the channel 'reprojected'"),
        (replace(conditions(0), camera=CAMERA.resized(8, 8)), r"as uint8 \(8, 8, 3\), got uint8 \(16, 24, 3\)"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.step(bad)
    np.testing.assert_array_equal(stream.step(conditions(0)), Smear(0).step(conditions(0)))


def test_a_stream_never_goes_on_silently_after_a_restart():
    with serving(generator=ReadsAhead()) as address:
        remote = open_generator(address)
        stream = remote.stream()
        stream.step(conditions(0))
    with serving(bind=address):
        with pytest.raises(InputError, match="restarted"):
            stream.step(conditions(1))
        with pytest.raises(InputError, match="now serves reproject"):
            remote.stream()
    with pytest.raises(InputError, match="nothing answered"):
        open_generator(address, timeout=0.2)


@pytest.mark.parametrize(("options", "message"), [({"steps": 4}, "go to its server"), ({"timeout": "soon"}, "seconds")])
def test_options_that_do_not_apply_are_refused(options, message):
    with serving() as address, pytest.raises(InputError, match=message):
        open_generator(address, **options)


def test_eight_clients_and_ten_thousand_requests_lose_and_mix_nothing_in_flat_memory():
    local = open_generator("reproject").stream()
    noise = replace(conditions(0, CAMERA.resized(64, 48)), unknown=np.zeros((48, 64), bool))

    def run(client, stream, ticks):
        for tick in ticks:
            image = noise.reprojected.copy()
            image[0, 0] = client, *divmod(tick, 256)
            given = replace(noise, time=tick, reprojected=image)
            assert np.array_equal(stream.step(given), local.step(given))
        return len(ticks)

    with serve_command() as (server, address), ThreadPoolExecutor(8) as pool:
        remote = open_generator(address)
        streams, memory = [remote.stream() for _ in range(8)], psutil.Process(server.pid).memory_info
        np.testing.assert_array_equal(streams[0].step(conditions(1)), local.step(conditions(1)))
        done = sum(pool.map(run, range(8), streams, [range(125)] * 8))
        warm = memory().rss
        done += sum(pool.map(run, range(8), streams, [range(125, 1250)] * 8))
        assert done == 10_000
        assert memory().rss - warm < 4 << 20  # Keeping every request would take over 100 MB.
