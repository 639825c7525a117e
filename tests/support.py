"""What several test files share."""

import dataclasses
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from ec2_jax import cli
from ec2_jax.config import ModelConfig
from ec2_jax.data.batches import Batch
from ec2_jax.data.episodes import Episode, encode_png

ROOT = Path(__file__).parent.parent
NO_PROMPT = np.zeros((1, 0), np.float32)  # A table for examples whose prompts are all its row 0.
TINY = ModelConfig(
    size="nano",
    tokenizer="bytes",
    latent_dim=6,
    vocab_size=12,
    message_length=3,
    clip_frames=4,
    visible_frames=4,
)


def environment(**extra):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    return {**inherited, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", **extra}


def run_python(*arguments, cwd=None, check=True, **extra):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment(**extra), capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stderr
    return done


def start_python(*arguments, **extra):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment(**extra), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    """Its status and output."""
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    print(output)
    return process.returncode, output


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def run_command(name, *arguments, **options):
    return run_python("-m", f"experiments.{name}", *arguments, **options)


def run_here(name, workdir, *arguments, preset="smoke"):
    """A command in this process, which spares the imports. Returns its results."""
    cli.main([name, "--config", f"{name}:{preset}", "--workdir", str(workdir), *map(str, arguments)])
    return read_results(workdir)


def read_results(workdir):
    return json.loads((workdir / "results.json").read_text())


def assert_same_trees(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def random_batch(config=TINY, size=4, seed=0):
    rng = np.random.default_rng(seed)
    window = config.visible_frames + config.cropped_frames
    return Batch(
        clips=rng.normal(size=(size, config.clip_frames, config.latent_dim)).astype(np.float32),
        content=np.arange(size),
        windows=rng.normal(size=(size, window, config.latent_dim)).astype(np.float32),
        valid=np.ones((size, window), bool),
        crop_starts=1 + np.arange(size) % config.visible_frames,
        tokens=rng.integers(0, 20, (size, 5)),
        tasks=np.arange(size) % 2,
    )


def moving_square(index, length=12, shape=(32, 32), **fields):
    """An episode in which a square of its own colour slides along a row of its own."""
    rng = np.random.default_rng(index)
    frames = np.zeros((length, *shape, 3), np.uint8)
    colour, row = rng.integers(60, 256, 3), rng.integers(shape[0] - 8)
    for time, frame in enumerate(frames):
        frame[row : row + 8, 2 * time : 2 * time + 8] = colour
    defaults = {"id": f"square-{index}", "fps": 10.0, "instructions": [f"slide square {index % 3}"]}
    return Episode(images=[encode_png(frame) for frame in frames], **{**defaults, **fields})


def with_successes(evaluation, count):
    """As if its first `count` episodes, and no others, had succeeded. Tests' short rollouts all fail."""
    episodes = [
        dataclasses.replace(each, success=index < count) for index, each in enumerate(evaluation.episodes)
    ]
    return dataclasses.replace(evaluation, episodes=episodes)
