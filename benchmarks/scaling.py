"""The base model's joint step on simulated devices: its work, and the efficiency that this projects."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from benchmarks import compiled, synthetic
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import SIZES, ModelConfig, TrainingConfig
from ec2_jax.policy.model import build_method
from ec2_jax.runtime.mesh import Placement
from ec2_jax.training.steps import compiled_advance, initial_state

_CONFIG = ModelConfig(size="base", latent_dim=256)
# Devices, the global batch, and whether the parameters are sharded.
_LAYOUTS = (
    (1, 256, False),
    (8, 256, False),
    (8, 2048, False),
    (8, 2048, True),
    (64, 256, False),
)
# A TPU v5e by Google's specification: bfloat16 FLOP/s, and the bytes a second that a ring can send, which
# uses two of its four links, each at 50 GB/s one way.
_PEAK, _BANDWIDTH = 197e12, 100e9
_UTILISATION = 0.4  # Assumed.


def measure(devices: int, batch_size: int, shard: bool) -> Row:
    sampler = synthetic.clip_sampler(_CONFIG)
    module, key = build_method(_CONFIG, sampler.vocabulary), jax.random.key(0)
    config = TrainingConfig(batch_size=batch_size, precision="float32")
    batch = sampler.sample(np.random.default_rng(0), 2)
    placement = Placement(Mesh(np.array(jax.devices()[:devices]), ("batch",)), shard)
    state = jax.eval_shape(functools.partial(initial_state, module, config), {}, batch, key)
    state = jax.tree.map(
        lambda x, s: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s), state, placement.of_state(state)
    )
    batches = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            (1, batch_size, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype), sharding=placement.batches
        ),
        batch,
    )
    program = (
        compiled_advance()
        .lower(module, config, placement, state, batches, np.zeros(1, np.int32), key)
        .compile()
    )
    counts, memory = compiled.count(program.as_text()), program.memory_analysis()
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    return {
        "flops": counts.pop("flops"),
        "flops_by_arithmetic": flops_per_clip(_CONFIG, batch.tokens.shape[1]) * batch_size / devices,
        "parameters": parameters,
        "state_bytes": memory.alias_size_in_bytes,
        "state_by_arithmetic": 12 * parameters / (devices if shard else 1),
        "scratch_bytes": memory.temp_size_in_bytes,
        "exchanged": dict(counts),
    }


def flops_per_clip(config: ModelConfig, sentence: int) -> float:
    """Six for each use of a weight: two forwards and four backwards. Attention, about 1%, is left out."""
    layers, _, width = SIZES[config.size]
    message, vocabulary, clip = (
        config.message_length,
        config.vocab_size,
        config.clip_frames * config.latent_dim,
    )
    speaker = message * (12 * layers * width**2 + 2 * vocabulary * width) + 4 * width * (
        clip + message * width
    )
    listener = message * (vocabulary * width + 6 * width**2) + 3 * 4 * width * (clip + width)
    # Half the clips take each prompt. The last layer finishes only the queries.
    tokens = (message + sentence) / 2 + config.visible_frames + config.cropped_frames
    completion = (tokens * (12 * layers - 9) + 9 * config.cropped_frames) * width**2
    return 6 * (speaker + listener + completion + message * width * (vocabulary + width) / 2)


def main() -> None:
    record = Record(arguments("scaling", __doc__).parse_args().output)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(devices for devices, _, _ in _LAYOUTS))

    def rows() -> Iterator[list[Any]]:
        for devices, batch_size, shard in _LAYOUTS:
            row = record.row(
                f"{devices} devices, batch {batch_size}, sharded {shard}", measure, devices, batch_size, shard
            )
            exchanged = sum(row["exchanged"].values())
            # Round a ring, a reduction moves each byte twice, and a gather once.
            moved = (exchanged + row["exchanged"].get("all-reduce", 0)) * (devices - 1) / devices
            working = row["flops"] / (_UTILISATION * _PEAK)
            yield [
                devices,
                f"{batch_size:,}" + ", sharded" * shard,
                f"{row['flops'] / 1e9:,.0f} ({row['flops_by_arithmetic'] / 1e9:,.0f})",
                f"{row['state_bytes'] / 1e6:,.0f} ({row['state_by_arithmetic'] / 1e6:,.0f})",
                f"{row['scratch_bytes'] / 1e6:,.0f}",
                f"{exchanged / 1e6:,.0f} ({4 * row['parameters'] * (1 + shard) * (devices > 1) / 1e6:,.0f})",
                f"{working / (working + moved / _BANDWIDTH):.0%}",
            ]

    print("For each device and step. Figures in brackets are by arithmetic.\n")
    print_table(
        ("Devices", "Batch", "GFLOP", "State, MB", "Scratch, MB", "Exchanged, MB", "Projected efficiency"),
        rows(),
    )


if __name__ == "__main__":
    main()
