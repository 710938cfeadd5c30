"""Both ends of the link, on damaged and random bytes."""

import random
import struct
import subprocess
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import microtune
from microtune.device.frames import Decoder, Frame
from microtune.device.link import Kind
from tests.support import needs
from tests.support.cli import command

frames = st.builds(
    Frame,
    st.integers(0, 255),
    st.integers(0, 255),
    st.binary(max_size=300) | st.just(b"\x7d\x5e\x7e\x7d\x5d"),
)


@given(st.lists(frames), st.binary(), st.integers(1, 50))
def test_frames_survive_any_splitting_and_any_noise_before_them(sent, noise, piece):
    stream, decoder = noise + b"".join(frame.encode() for frame in sent), Decoder()
    received = [
        frame
        for at in range(0, len(stream), piece)
        for frame in decoder.feed(stream[at : at + piece])
    ]
    assert [frame for frame in received if frame] == sent


@given(frames, frames, st.integers(0), st.binary(max_size=2))
def test_damage_costs_one_frame_and_invents_none(first, second, position, replacement):
    data = first.encode()
    at = position % len(data)
    received = list(
        filter(None, Decoder().feed(data[:at] + replacement + data[at + 1 :] + second.encode()))
    )
    assert received in ([second], [first, second])


def _hostile_stream(rng):
    def request():
        words = (rng.choice([0, 0, 0, 1, 2, 13, 240, 256, 2**31, 2**32 - 1]) for _ in range(4))
        kind = rng.choice([*Kind, rng.randrange(256)])
        payload = struct.pack("<4I", *words) + rng.randbytes(rng.choice([0, 1, 13, 240, 300]))
        if kind == Kind.RUN:  # Not billions of times.
            payload = payload[:8] + b"\1\0\0\0" + payload[12:]
        return Frame(rng.randrange(256), kind, payload[: rng.choice([3, 999, 999, 999])]).encode()

    def damaged(data):
        at = rng.randrange(len(data))
        return data[:at] + rng.randbytes(rng.choice([0, 1, 600])) + data[at + 1 :]

    return b"".join(damaged(request()) if rng.random() < 0.3 else request() for _ in range(30_000))


def test_the_c_runtime_under_sanitizers(tmp_path):
    runtime = Path(microtune.__file__).with_name("runtime")
    flags = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{runtime}")
    sources = (*runtime.glob("*.c"), Path(__file__).with_name("sanitized_platform.c"))
    command(needs.tool("gcc"), *flags, *sources, "-o", tmp_path / "runtime")
    stream = _hostile_stream(random.Random(0)) + Frame(7, Kind.HELLO).encode()
    result = subprocess.run(
        [tmp_path / "runtime"],
        input=stream,
        capture_output=True,
        timeout=120,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert (result.returncode, result.stderr) == (0, b"")
    replies = Decoder().feed(result.stdout)
    assert {reply.kind for reply in replies} >= {Kind.DONE, Kind.DAMAGED, Kind.REFUSED}
    assert (replies[-1].sequence, replies[-1].kind) == (7, Kind.DONE)
