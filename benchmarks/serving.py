"""A served policy's latency beside `infer`'s, and eight clients at once, for docs/performance.md."""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from websockets.sync.client import ClientConnection, connect

import ec2_jax
from benchmarks import synthetic
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import TrainingConfig
from ec2_jax.heads.imitation import Imitation, statistics
from ec2_jax.imitation.tracker_fitting import fit_tracker
from ec2_jax.policy import wire
from ec2_jax.policy.export import export_policy
from ec2_jax.policy.observations import Keys
from ec2_jax.policy.streaming import Policy
from ec2_jax.training.steps import compiled_initial_state

CAMERAS = {
    "One 128 px camera": {"left": (128, 128, 3)},
    "Two 640x480 cameras": {"front": (480, 640, 3), "wrist": (480, 640, 3)},
}
_LOOKS, _EPISODES, _CLIENTS = 25, 40, 8  # Looks in an episode; episodes timed.


def export_untrained(cameras: dict[str, Any], folder: Path) -> None:
    """Of the default sizes, and with a layout, which every look must read."""
    policy, texture = synthetic.policy(chunk=8), synthetic.frames(1)[0]
    moved = [
        np.roll(texture, list(shift), (0, 1)) for shift in np.random.default_rng(0).integers(-9, 9, (10, 2))
    ]
    tracker = fit_tracker(policy.model.backbone, moved)
    assert tracker
    layouts = np.ones((10, len(tracker["modes"])), np.float32)
    examples = synthetic.examples(10, 8)
    inputs = examples.inputs._replace(frame=np.tile(examples.inputs.frame, len(cameras)), layout=layouts)
    head = dataclasses.replace(policy.card.head, hidden=(128, 128))
    constants, batch = statistics(inputs, examples.actions[:, 0]), examples._replace(inputs=inputs)
    state = compiled_initial_state()(
        Imitation(head, 4), TrainingConfig(), constants, batch, jax.random.key(0)
    )
    variables = {"params": state.params, "constants": state.constants, "tracker": tracker}
    (camera, shape), *others = cameras.items()
    card = dataclasses.replace(
        policy.card, camera=camera, image_shape=shape, other_cameras=dict(others), shrunk_to=128, head=head
    )
    export_policy(dataclasses.replace(policy, card=card, variables=variables), folder)


@contextlib.contextmanager
def served(cameras: dict[str, Any]) -> Iterator[tuple[Policy, str, psutil.Process]]:
    with tempfile.TemporaryDirectory() as scratch:
        export_untrained(cameras, folder := Path(scratch, "policy"))
        policy = ec2_jax.load_policy(folder)
        policy.reset(synthetic.SENTENCE)
        command = [sys.executable, "-m", "experiments.serve", "--policy", str(folder), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                port = process.stdout.readline().split()[-1].rstrip(".")
                yield policy, f"ws://127.0.0.1:{port}", psutil.Process(process.pid)
            finally:
                process.terminate()


@contextlib.contextmanager
def connected(address: str) -> Iterator[ClientConnection]:
    with connect(address, compression=None, proxy=None) as client:
        client.recv()
        yield client


class Episode:
    """Its own frames and sentence, and the chunks that `infer` gives for them."""

    def __init__(self, policy: Policy, seed: int) -> None:
        rng, self._policy, self._keys = np.random.default_rng(seed), policy, Keys(policy.card)
        self._text = " ".join(rng.permutation(synthetic.SENTENCE.split()))
        self._frames = [
            {camera: rng.integers(0, 256, shape, np.uint8) for camera, shape in policy.card.cameras.items()}
            for _ in range(_LOOKS)
        ]
        self._state = rng.standard_normal(4, np.float32)
        self.chunks = [self.infer(look) for look in range(_LOOKS)]

    def infer(self, look: int) -> np.ndarray:
        if not look:
            self._policy.reset(self._text)
        return self._policy.infer(self._frames[look], self._state)

    def message(self, look: int) -> bytes:
        frames = {key: self._frames[look][camera] for camera, key in self._keys.cameras.items()}
        return wire.pack(frames | {"observation/state": self._state, "prompt": self._text, "reset": not look})

    def is_answered_rightly(self, client: ClientConnection, look: int) -> bool:
        client.send(self.message(look))
        return np.array_equal(wire.unpack(client.recv())["actions"], self.chunks[look])


def latency(cameras: dict[str, Any]) -> Row:
    """A request is timed at the client, with its packing. Episodes of requests and of `infer` take turns."""
    times = np.zeros((_EPISODES, 2, _LOOKS))
    with served(cameras) as (policy, address, _), connected(address) as client:
        episode = Episode(policy, 0)
        for turn, here, look in np.ndindex(times.shape):
            began = time.perf_counter()
            assert episode.infer(look).size if here else episode.is_answered_rightly(client, look)
            times[turn, here, look] = 1e3 * (time.perf_counter() - began)
    requests, direct = times[:, 0], times[:, 1]
    figures = {
        "infer, median": np.median(direct),
        "Request, median": np.median(requests),
        "99th percentile": np.percentile(requests, 99),
        "The very first": requests[0, 0],
        "An episode's first, median": np.median(requests[:, 0]),
    }
    return {name: round(float(ms), 1) for name, ms in figures.items()}


def endurance(minutes: float) -> Row:
    """Every other client drops each of its connections, after half of a request or after a whole one."""
    with served(CAMERAS["One 128 px camera"]) as (policy, address, process):
        episodes = [Episode(policy, seed) for seed in range(_CLIENTS)]
        end = time.monotonic() + 60 * minutes

        def play(number: int) -> tuple[int, int, int]:
            rng, episode, right, drops = np.random.default_rng(number), episodes[number], [], 0
            while time.monotonic() < end:
                with connected(address) as client:
                    looks = int(rng.integers(_LOOKS)) if number % 2 else _LOOKS
                    right += [episode.is_answered_rightly(client, look) for look in range(looks)]
                    if number % 2:
                        if (drops := drops + 1) % 2:
                            client.send(episode.message(looks))
                        else:
                            client.socket.sendall(b"\x82\xfe\xc0\x00" + bytes(20_000))  # Of 49,152 bytes.
                        client.socket.shutdown(2)
            return len(right), right.count(False), drops

        with ThreadPoolExecutor(_CLIENTS) as threads:
            counts, memory = threads.map(play, range(_CLIENTS)), []
            for _ in range(10):
                time.sleep(6 * minutes)
                memory.append(process.memory_info().rss >> 20)
            totals = np.sum(list(counts), axis=0).tolist()
    return dict(zip(("Replies", "Wrong", "Drops"), totals, strict=True)) | {"MiB after each tenth": memory}


def main() -> None:
    parser = arguments("serving", __doc__)
    parser.add_argument("--minutes", type=float, default=10, help="for the eight clients; 0 leaves them out")
    options = parser.parse_args()
    record = Record(options.output)
    rows = {name: record.row(name, latency, cameras) for name, cameras in CAMERAS.items()}
    print_table(["Milliseconds", *next(iter(rows.values()))], ([n, *row.values()] for n, row in rows.items()))
    if options.minutes:
        row = record.row(f"Eight clients, {options.minutes:g} minutes", endurance, options.minutes)
        print_table(list(row), [list(row.values())])


if __name__ == "__main__":
    main()
