"""`GPTSpeaker.decode` as one scan, with the batch as the last axis and a gradient of its own."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ec2_jax.models.channel import Channel, Message
from ec2_jax.models.gpt import GPT
from ec2_jax.models.kernels.matmuls import Affine
from ec2_jax.models.kernels.scan import scan

Hidden = Float[Array, "dim 1 batch"]
Memory = tuple[Float[Array, "head depth slot batch"], Float[Array, "head depth slot batch"]]


def speak(
    gpt: GPT,
    readout: Any,
    embedding: Any,
    logit_scale: float,
    video: Float[Array, "batch token dim"],
    channel: Channel,
) -> Message:
    """`gpt` is bound. `readout` and `embedding` are those layers' parameters."""
    batch, length, width = video.shape
    slots = jnp.arange(length)

    def step(layers: Any, previous: Hidden, memories: list[Memory], inputs: Any) -> Any:
        position, seen, noise = inputs
        x, written = previous + seen[:, None], []
        for index, memory in enumerate(memories):
            x, memory = _block(layers["gpt"][f"block{index}"], x, memory, position, slots <= position)
            written.append(memory)
        logits = logit_scale * layers["readout"](_norm(layers["gpt"]["norm"], x))[:, 0]
        symbol = channel.choose(logits if noise is None else logits + noise, axis=0)
        return layers["embedding"](symbol[:, None]), written, (logits, symbol)

    layers = _as_layers({"gpt": gpt.variables["params"], "readout": readout, "embedding": embedding})
    empty = jnp.zeros((gpt.heads, width // gpt.heads, length, batch))
    inputs = slots, *jax.tree.map(lambda x: x.transpose(1, 2, 0), (video, channel.noise))
    _, spoken = scan(step, layers, jnp.zeros((width, 1, batch)), [(empty, empty)] * gpt.layers, inputs, batch)
    return Message(*(each.transpose(2, 0, 1) for each in spoken))


def _as_layers(params: Any) -> Any:
    if "kernel" in params:
        return Affine(params["kernel"], params.get("bias", jnp.zeros(params["kernel"].shape[1])))
    if "scale" in params:
        return {name: x[:, None, None] for name, x in params.items()}
    return {name: _as_layers(part) for name, part in params.items()}


def _norm(layer: Any, x: Hidden) -> Hidden:
    return jax.nn.standardize(x, axis=0, epsilon=1e-6) * layer["scale"] + layer["bias"]


def _block(
    layers: Any, x: Hidden, memory: Memory, position: Array, visible: Bool[Array, "slot"]
) -> tuple[Hidden, Memory]:
    heads, depth, _, batch = memory[0].shape
    query, *fresh = jnp.unstack(layers["qkv"](_norm(layers["norm1"], x)).reshape(3, heads, depth, 1, batch))
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, new, position, axis=2)
        for old, new in zip(memory, fresh, strict=True)
    )
    # As matmuls, these would be too small to pay for their calls.
    scores = (query / depth**0.5 * keys).sum(1)
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -1e30), axis=1)
    x += layers["merge"]((weights[:, None] * values).sum(2).reshape(x.shape))
    return x + layers["contract"](jax.nn.gelu(layers["expand"](_norm(layers["norm2"], x)))), (keys, values)
