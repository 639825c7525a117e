"""Finds PyTorch's fastest way to do a piece of work on this machine."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.contest import Entry, seconds

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
_CUDA = DEVICE.type == "cuda"
torch.backends.cudnn.allow_tf32 = False  # While outputs are checked. `fastest` allows it.


class Variant(NamedTuple):
    bfloat16: bool
    compiled: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.bfloat16)

    def compile(self, function: Any) -> Any:
        return torch.compile(function, dynamic=False) if self.compiled else function

    def __str__(self) -> str:
        return ("bfloat16" if self.bfloat16 else "float32") + (", compiled" if self.compiled else "")


PLAIN = Variant(bfloat16=False, compiled=False)


def tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, device=DEVICE) for name, array in arrays.items()}


def fastest(build: Callable[[Variant], Callable[[], Any]], units: int, outputs: dict[str, Any]) -> Entry:
    """`build` returns one round of work, which must end by waiting for the device."""
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # As XLA does.
    entries, threads = [], torch.get_num_threads()
    for variant in itertools.starmap(Variant, itertools.product(_precisions(), (False, True))):
        run = build(variant)
        first, steady = seconds(run), seconds(run)
        entries.append((steady, Entry(run, units, outputs, max(first - steady, 0), str(variant))))
    quickest, best = min(entries, key=lambda each: each[0])
    tried = {entry.variant: 1e3 * taken / units for taken, entry in entries}
    if DEVICE.type == "cpu" and threads > 1:  # Small operations can lose more to threads than they gain.
        torch.set_num_threads(1)
        seconds(best.run)  # Compiled code is made again for the new count.
        alone, name = seconds(best.run), f"{best.variant}, one thread"
        tried[name] = 1e3 * alone / units
        if alone < quickest:
            best = best._replace(variant=name)
        else:
            torch.set_num_threads(threads)
    return best._replace(tried=tried)


def training(case: dict[str, Any], build: Callable[..., Any], checked: Any, clip: bool = True) -> Entry:
    """`build(weights, variant)` gives a loss. That takes the `checked` inputs, or None to draw its own."""

    def parameters() -> dict[str, torch.Tensor]:
        return {name: x.requires_grad_() for name, x in tensors(case["weights"]).items()}

    def rounds(variant: Variant) -> Callable[[], float]:
        weights = parameters()
        step_loss, leaves = build(weights, variant), list(weights.values())
        optimiser = torch.optim.Adam(leaves, case["learning_rate"], fused=True, capturable=_CUDA)

        def step() -> torch.Tensor:
            with variant.autocast():
                loss = step_loss(None)
            optimiser.zero_grad()
            loss.backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(leaves, 1.0, foreach=True)
            optimiser.step()
            return loss.detach()

        launch = functools.cache(lambda: _as_cuda_graph(step) if _CUDA else step)

        def run() -> float:
            for _ in range(case["steps"]):
                loss = launch()()
            return loss.item()

        return run

    weights = parameters()
    loss = build(weights, PLAIN)(checked)
    norms = {
        name: x.norm().item()
        for name, x in zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True)
    }
    return fastest(rounds, case["steps"], {"loss": loss.item(), **norms})


def _as_cuda_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """One launch for a whole step. Otherwise the GPU would mostly wait for Python."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Compiling and Adam's first allocations cannot be recorded.
            step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def _precisions() -> list[bool]:
    """Without the hardware, bfloat16 is emulated, and a trial of it could take an hour."""

    def matmul(dtype: torch.dtype) -> float:
        square = torch.ones(384, 384, dtype=dtype, device=DEVICE)
        return min(seconds(lambda: (square @ square)[0, 0].item()) for _ in range(3))

    return [False, True] if _CUDA or matmul(torch.bfloat16) < 1.5 * matmul(torch.float32) else [False]
