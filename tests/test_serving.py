"""`serve`, through a client written from openpi's protocol, on loopback."""

import contextlib
import dataclasses
import signal
import socket
import threading
import tracemalloc
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import jax
import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import ec2_jax
from ec2_jax import UserError
from ec2_jax.data.video import encode_mp4
from ec2_jax.policy import server, wire
from ec2_jax.policy.observations import Keys
from ec2_jax.policy.streaming import Policy
from tests.support import ROOT, finish, moving_square, start_python

STORED = ROOT / "tests/data/version3/policy"  # Two tasks, by sentence or by video, with a layout.
STATE = np.array([0, 0.6, 0.2, 1], np.float32)
FRAMES = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
PRESS, OPEN = "press the button", "open the drawer"


def as_map(value):
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def observation(index=0, prompt=PRESS, **more):
    return {"observation/image": FRAMES[index], "observation/state": STATE, "prompt": prompt} | more


def ask(client, message):
    """The chunk, or the error's text."""
    client.send(msgpack.packb(message, default=as_map) if isinstance(message, dict) else message)
    if isinstance(reply := client.recv(60), str):
        return reply
    actions = msgpack.unpackb(reply)["actions"]
    return np.frombuffer(actions[b"data"], actions[b"dtype"]).reshape(actions[b"shape"])


@contextlib.contextmanager
def connected(port, **options):
    with connect(f"ws://127.0.0.1:{port}", compression=None, proxy=None, **options) as client:
        client.metadata = msgpack.unpackb(client.recv(60))
        yield client


@contextlib.contextmanager
def serving(batched, *keys, **options):
    address = server.claim_address("127.0.0.1", 0, "")
    with server.listen(batched, address, Keys(batched.card, keys), **options) as running:
        threading.Thread(target=running.serve_forever).start()
        yield address.getsockname()[1]


@contextlib.contextmanager
def compilations():
    seen = []

    def note(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="module")
def batched():
    return ec2_jax.load_policy(STORED).batched


@pytest.fixture(scope="module")
def port(batched):
    with serving(batched) as port:
        yield port


def inferred(batched, indices, **instruction):
    policy = Policy(batched)
    policy.reset(**instruction)
    return [policy.infer(FRAMES[index], STATE) for index in indices]


pytestmark = pytest.mark.xdist_group("serving")


def test_infer_gives_the_chunks_that_act_hands_out_and_compiles_nothing():
    jax.clear_caches()
    policy = ec2_jax.load_policy(STORED)
    with compilations() as seen:
        policy.reset(text=PRESS)
        assert seen
        seen.clear()
        chunks = [policy.infer(frame, STATE) for frame in FRAMES[:3]]
        policy.reset(text=PRESS)
        actions = [policy.act(frame, STATE) for frame in FRAMES[:3] for _ in range(policy.card.chunk)]
    assert not seen and chunks[0].shape == (8, 4)
    np.testing.assert_array_equal(np.concatenate(chunks), actions)


def test_act_looks_again_after_infer(batched):
    policy = Policy(batched)
    policy.reset(text=PRESS)
    policy.act(FRAMES[0], STATE), policy.infer(FRAMES[1], STATE)
    np.testing.assert_array_equal(policy.act(FRAMES[2], STATE), inferred(batched, range(3), text=PRESS)[2][0])


def test_no_instruction_makes_a_listening_server_compile(port):
    with compilations() as seen, connected(port) as client:
        for told in (*({"prompt": "x" * n} for n in range(1, 129, 15)), {"prompt": None, "video": FRAMES}):
            assert ask(client, observation() | told).shape == (8, 4)
    assert not seen


def test_the_metadata_is_the_card(port):
    with connected(port) as client:
        card = client.metadata
    assert (card["fps"], card["chunk"], card["cameras"]) == (80, 8, {"left": [32, 32, 3]})
    assert card["keys"]["cameras"] == {"left": "observation/image"} and "coffee-button" in card["tasks"]


def test_each_connection_has_its_own_episode(batched, port):
    def play(number):
        prompt, order = (PRESS, OPEN)[number % 2], np.random.default_rng(number).permutation(6)
        with connected(port) as client:
            got = [ask(client, observation(index, prompt)) for index in order]
        np.testing.assert_array_equal(got, inferred(batched, order, text=prompt))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(play, range(8)))


def test_an_episode_begins_at_a_reset_or_a_new_instruction(batched, port):
    first, second = inferred(batched, (0, 1), text=PRESS)
    (afresh,) = inferred(batched, (1,), text=PRESS)
    assert not np.array_equal(second, afresh)
    by_video = inferred(batched, (0, 1), video=FRAMES)
    steps = [
        (observation(0), first),
        (observation(1, None, reset=False), second),
        (observation(1, reset=np.True_), afresh),
        (observation(1, OPEN), inferred(batched, (1,), text=OPEN)[0]),
        (observation(0, None, video=FRAMES), by_video[0]),
        (observation(1, None, video=FRAMES), by_video[1]),
        (observation(0, PRESS.encode()), first),
        (observation(0, np.array(PRESS), reset=1), first),
    ]
    with connected(port) as client:
        for message, expected in steps:
            np.testing.assert_array_equal(ask(client, message), expected)


MISTAKES = {
    "observation/image has shape [224, 224, 3]": observation()
    | {"observation/image": np.zeros((224, 224, 3))},
    "no observation/state; its keys are: observation/image": {"observation/image": FRAMES[0]},
    "proprio has shape [3]": observation() | {"observation/state": STATE[:3]},
    "Send one vector": observation() | {"observation/state": STATE[None]},
    "must be finite": observation() | {"observation/state": STATE * np.nan},
    "frame holds NaN": observation() | {"observation/image": FRAMES[0] * np.nan},
    "far outside": observation() | {"observation/state": STATE * 1000},
    "state is not an array of numbers": observation() | {"observation/state": ["0", "1", "2", "3"]},
    "must be a sentence": observation(prompt=" "),
    "Shorten it": observation(prompt="open " * 99),
    "prompt is a int": observation(prompt=3),
    "not UTF-8": observation(prompt=b"\xff"),
    "several tasks: coffee-button": observation(prompt=None),
    "either text or video": observation(video=FRAMES),
    "reset is a str": observation(reset="false"),
    "array of type object": observation(extra=np.array([None])),
    "message is text": "{}",
    "Cannot read the message": b"\xc1",
    "message is a list": msgpack.packb([1]),
}


@pytest.mark.parametrize("expected", MISTAKES)
def test_a_mistake_is_named_and_disturbs_no_other_client(batched, port, expected):
    with connected(port) as other, connected(port) as client:
        chunks = [ask(other, observation(0))]
        assert expected in ask(client, MISTAKES[expected])
        with pytest.raises(ConnectionClosed, match="1011"):
            client.recv(60)
        chunks.append(ask(other, observation(1)))
    np.testing.assert_array_equal(chunks, inferred(batched, (0, 1), text=PRESS))


def test_an_oversized_message_is_refused_by_its_header(port):
    with connected(port) as client, pytest.raises(ConnectionClosed, match=r"1009.*exceeds limit"):
        client.socket.sendall(b"\x82\xff" + (2**26 + 1).to_bytes(8) + bytes(4))
        client.recv(60)


def test_a_small_message_cannot_take_much_memory():
    message = msgpack.packb({"a": [[[]] * 2000] * 2000})
    tracemalloc.start()
    with pytest.raises(UserError, match="more than 10,000 items"):
        wire.unpack(message)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(message)


@given(st.data())
def test_a_damaged_message_is_read_or_refused(data):
    message = bytearray(msgpack.packb({"state": STATE, "reset": np.True_}, default=as_map))
    for place in data.draw(st.lists(st.integers(0, len(message) - 1), min_size=1, max_size=4)):
        message[place] = data.draw(st.integers(0, 255))
    with contextlib.suppress(UserError):
        assert isinstance(wire.unpack(bytes(message)), dict)


def test_a_client_cannot_name_a_file(port, tmp_path):
    (path := tmp_path / "video.mp4").write_bytes(encode_mp4(moving_square(0).frames, 10))
    for video in (str(path), bytes(path), np.array(str(path)), [str(path)]):
        with connected(port) as client:
            assert "video is not an array" in ask(client, observation(prompt=None, video=video))


def test_other_keys_can_be_mapped(batched):
    message = {"images": {"high": FRAMES[0].transpose(2, 0, 1)}, "arm": STATE[:3].tolist(), "grip": STATE[3]}
    keys = "left=images/high", "state=arm,grip", "prompt=task"
    with serving(batched, *keys, prompt=OPEN) as port, connected(port) as client:
        for told, text in (({}, OPEN), ({"task": PRESS}, PRESS)):
            np.testing.assert_array_equal(ask(client, message | told), inferred(batched, (0,), text=text)[0])
    for mapping, expected in (("right=image", "Choose from: left"), ("left", "takes NAME=KEY")):
        with pytest.raises(UserError, match=expected):
            Keys(batched.card, [mapping])


def test_a_policy_with_one_task_needs_no_prompt(batched):
    own = batched.instructions["coffee-button"]
    policy = Policy(single := dataclasses.replace(batched, instructions={"coffee-button": own}))
    policy.begin(own[0])
    with serving(single) as port, connected(port) as client:
        np.testing.assert_array_equal(ask(client, observation(prompt=None)), policy.infer(FRAMES[0], STATE))


@pytest.mark.parametrize(
    "cameras, keys",
    [
        (["wrist"], ["image"]),
        (["video", "wrist"], ["image", "wrist_image"]),
        (["eye_in_hand", "agentview"], ["wrist_image", "image"]),
        (["front", "side"], ["image", "side"]),
        (["top", "image"], ["top", "image"]),
        (["high", "left_wrist", "right_wrist"], ["image", "left_wrist", "right_wrist"]),
    ],
)
def test_cameras_get_the_usual_keys_by_their_names(batched, cameras, keys):
    others = dict.fromkeys(cameras[1:], (32, 32, 3))
    card = dataclasses.replace(batched.card, camera=cameras[0], other_cameras=others)
    assert Keys(card).cameras == {name: f"observation/{key}" for name, key in zip(cameras, keys, strict=True)}


def test_web_pages_are_refused(port):
    for origin in ("https://example.org", "null", f"http://127.0.0.1:{port}"):
        with pytest.raises(InvalidStatus, match="403"), connected(port, origin=origin):
            pass


def test_a_key_is_asked_of_all_but_the_health_check(batched):
    with serving(batched, api_key="secret") as port:
        for headers in ({}, {"Authorization": "Api-Key secrets"}, {"Authorization": "secret"}):
            with pytest.raises(InvalidStatus, match="401"), connected(port, additional_headers=headers):
                pass
        with connected(port, additional_headers={"Authorization": "Api-Key secret"}) as client:
            assert ask(client, observation()).shape == (8, 4)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{port}/healthz").read() == b"OK\n"


def test_an_address_beyond_loopback_needs_a_key(port):
    for host in ("0.0.0.0", "", "0"):
        with pytest.raises(UserError, match="EC2_JAX_API_KEY"):
            server.claim_address(host, 0, "")
    with server.claim_address("localhost", 0, "") as cold, pytest.raises(ConnectionRefusedError):
        socket.create_connection(cold.getsockname())
    for taken in (port, 70000):
        with pytest.raises(UserError, match="Choose another --host or --port"):
            server.claim_address("127.0.0.1", taken, "")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_command_serves_until_a_signal(batched, stop):
    process = start_python("-m", "experiments.serve", "--policy", STORED, "--port", 0)
    try:
        line = next(line for line in process.stdout if line.startswith("Listening on 127.0.0.1"))
        with connected(int(line.split()[-1].rstrip("."))) as client:
            np.testing.assert_array_equal(ask(client, observation()), inferred(batched, (0,), text=PRESS)[0])
            process.send_signal(stop)
            with pytest.raises(ConnectionClosed, match="1001"):
                client.recv(60)
        assert finish(process) == (0, "Stopped.\n")
    finally:
        process.kill()
