"""What differs on a cluster or an accelerator, as far as a CPU can show it."""

import os
import signal
from importlib.metadata import version
from unittest import mock

import jax
import numpy as np
import pytest

from ec2_jax.backbones import encoder
from ec2_jax.backbones.resnet import ResNet
from ec2_jax.config import BackboneConfig, DemonstrationConfig
from ec2_jax.envs import gl, pool, recording
from ec2_jax.errors import Preempted
from ec2_jax.runtime import hosts
from ec2_jax.runtime.compiling import tuned_jit
from ec2_jax.storage import cache as caching


def test_a_schedulers_sigterm_is_never_taken_for_a_workers_failure():
    ready = pool.Worker(0)
    name = ready.call("renderer")
    starting = pool.Worker(1)
    for worker in (starting, ready):
        worker.process.send_signal(signal.SIGTERM)
    with pytest.raises(Preempted):
        starting.call("renderer")
    assert ready.call("renderer") == name
    ready.process.kill()


@pytest.mark.parametrize("visible, chosen", [("2", [0]), ("GPU-5e1c", [0]), ("0,1,2,3", None), ("", None)])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_host_joins_with_a_gpu_that_it_can_see(monkeypatch, visible, chosen, backend):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=here")
    monkeypatch.setattr(hosts, "jax", fake := mock.Mock())
    fake.process_index.return_value, fake.process_count.return_value = 0, 1
    fake.default_backend.return_value = backend
    hosts.join(None, None, None)
    assert fake.distributed.initialize.call_args.kwargs["local_device_ids"] == chosen
    assert os.environ["XLA_FLAGS"] == "--xla_cpu_collective_timeout_seconds=604800 --xla_dump_to=here"
    uncached = mock.call("jax_enable_compilation_cache", False) in fake.config.update.call_args_list
    assert uncached == (backend == "gpu")


@pytest.mark.parametrize("gpus, expected", [([1, 3], ["1", "3", "1"]), ([], [None] * 3)])
def test_workers_take_the_jobs_gpus_in_turn(monkeypatch, gpus, expected):
    monkeypatch.setattr(gl, "_own_gpus", lambda: gpus)
    for worker, device in enumerate(expected):
        with mock.patch.dict(os.environ):
            gl.choose_gpu(worker)
            assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == device


@pytest.mark.parametrize(
    "module, name, other",
    [
        (caching, "_version", lambda name: "3.3.0" if name == "mujoco" else version(name)),
        (recording, "renderer", lambda: "another"),
    ],
)
def test_a_recording_is_not_taken_for_another_simulators_or_renderers(monkeypatch, module, name, other):
    def recorded():
        return recording.demonstrations("coffee-button", DemonstrationConfig(count=1, image_size=32), 0, 1)

    own = recorded()
    assert recorded().path == own.path
    assert own[0].simulator.items() >= {"mujoco": "3.17.0", "renderer": pool.renderer()}.items()
    monkeypatch.setattr(module, name, other)
    assert recorded().path != own.path


def test_inference_asks_an_accelerator_for_full_precision():
    backbone = ResNet(BackboneConfig(weights="random"))
    weights = backbone.load()
    programs = (
        encoder._encode.lower(backbone, "float32", weights, np.zeros((1, 32, 32, 3), np.uint8)),
        encoder._tracking_grids.lower(backbone, "float32", weights, np.zeros((32, 32, 3), np.uint8)),
        tuned_jit(jax.numpy.matmul).lower(np.eye(2), np.eye(2)),
    )
    for program in programs:
        lines = program.as_text().splitlines()
        products = [line for line in lines if ".convolution" in line or ".dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)
