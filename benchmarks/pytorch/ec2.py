"""The game and the joint step: a key-value cache, fused attention and Adam, and our own savings."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.contest import Entry
from benchmarks.pytorch.repeated import Repeated
from benchmarks.pytorch.tuning import DEVICE, Variant, tensors, training
from ec2_jax.config import SIZES, ModelConfig

Weights = dict[str, Tensor]
Memory = list[Tensor]  # A layer's keys and values, or nothing yet.
_LINEARS = ("qkv", "merge", "expand", "contract")


def linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    # Not `F.linear` on a transpose: autocast keeps the casts of leaves only.
    kernel, bias = weights[f"{name}/kernel"], weights.get(f"{name}/bias")
    if bias is None:
        return x @ kernel
    if x.ndim == 2:  # Its bias may have a row for each example.
        return torch.addmm(bias, x, kernel)
    return torch.addmm(bias, x.reshape(-1, x.shape[-1]), kernel).view(*x.shape[:-1], -1)


def _mlp(weights: Weights, name: str, x: Tensor) -> Tensor:
    return linear(weights, f"{name}/output", F.gelu(linear(weights, f"{name}/hidden", x), approximate="tanh"))


def _norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}/scale"], weights[f"{name}/bias"], 1e-6)


def _before_attention(block: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """Queries, keys and values side by side, and the input of their layer."""
    normed = _norm(block, "norm1", x)
    return linear(block, "qkv", normed), normed


def _after_attention(block: Weights, x: Tensor, attended: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Also returns the inputs of the MLP's two layers."""
    x = x + linear(block, "merge", attended)
    normed = _norm(block, "norm2", x)
    hidden = F.gelu(linear(block, "expand", normed), approximate="tanh")
    return x + linear(block, "contract", hidden), normed, hidden


def _extended(memory: Memory, fresh: Memory) -> Memory:
    return [torch.cat(pair, 2) for pair in zip(memory, fresh, strict=True)] if memory else fresh


def _symbol(logits: Tensor, noise: Tensor, temperature: float) -> Tensor:
    return ((4 * logits.float() + noise) / temperature).softmax(-1)


def _listen(inputs: Tensor, hidden: Tensor, recurrent: Tensor) -> Tensor:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (
        inputs.chunk(3, -1),
        (hidden @ recurrent).chunk(3, -1),
    )
    update = torch.sigmoid(x_update + h_update + 2)
    return update * hidden + (1 - update) * torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)


class Model:
    """Compiled by region: unrolled over ten positions, the whole step takes many minutes to compile."""

    def __init__(self, case: dict[str, Any], weights: Weights, variant: Variant) -> None:
        self.config: ModelConfig = case["config"]
        self.weights = weights
        self.constants = tensors(case["constants"])
        layers, self.heads, self.width = SIZES[self.config.size]
        self.blocks = [
            {name.split("/", 2)[2]: x for name, x in self.weights.items() if f"gpt/block{i}/" in name}
            for i in range(layers)
        ]
        self.before, self.after, self.symbol, self.listen = map(
            variant.compile, (_before_attention, _after_attention, _symbol, _listen)
        )

    def gpt(self, x: Tensor, cache: list[Any], mask: Tensor, outputs: int = 0) -> Tensor:
        """With `outputs`, only that many of the last positions are finished."""
        for layer, block in enumerate(self.blocks):
            qkv = self.before(block, x)[0]
            query, *fresh = qkv.unflatten(-1, (3, self.heads, -1)).transpose(1, 3).unbind(2)
            cache[layer] = _extended(cache[layer], fresh)
            if outputs and block is self.blocks[-1]:
                x, query, mask = x[:, -outputs:], query[:, :, -outputs:], mask[..., -outputs:, :]
            attended = F.scaled_dot_product_attention(query, *cache[layer], attn_mask=mask)
            x = self.after(block, x, attended.transpose(1, 2).flatten(2))[0]
        return _norm(self.weights, "gpt/norm", x)

    def decode(self, block: Weights, x: Tensor, memory: Memory) -> tuple[Tensor, Memory, list[Tensor]]:
        """One layer at one position. Also returns its keys and values so far, and the `_LINEARS`' inputs."""
        qkv, normed = self.before(block, x)
        query, *fresh = qkv.unflatten(-1, (3, self.heads, 1, -1)).unbind(1)
        memory = _extended(memory, fresh)
        attended = F.scaled_dot_product_attention(query, *memory).flatten(1)
        x, *inputs = self.after(block, x, attended)
        return x, memory, [each.detach() for each in (normed, attended, *inputs)]

    def speak(self, video: Tensor, gumbel: Tensor) -> Tensor:
        weights, (batch, length, _) = self.weights, video.shape
        repeated = [
            {
                name: Repeated(block[f"{name}/kernel"], block[f"{name}/bias"], length, batch)
                for name in _LINEARS
            }
            for block in self.blocks
        ]
        cache: list[Memory] = [[] for _ in self.blocks]
        spoken: list[Tensor] = []
        for position, (x, noise) in enumerate(zip(video.unbind(1), gumbel.unbind(1), strict=True)):
            x = x + linear(weights, "speaker/embedding", spoken[-1]) if spoken else x.contiguous()
            for index, layers in enumerate(repeated):
                block = dict(self.blocks[index])
                for name, layer in layers.items():
                    block |= {f"{name}/kernel": layer.kernel, f"{name}/bias": layer.biases[position]}
                x, cache[index], inputs = self.decode(block, x, cache[index])
                for layer, seen in zip(layers.values(), inputs, strict=True):
                    layer.inputs.append(seen)
            logits = linear(weights, "speaker/readout", _norm(weights, "gpt/norm", x))
            spoken.append(self.symbol(logits, noise, self.config.temperature))
        return torch.stack(spoken, 1)

    def draw(self, batch: Weights) -> Weights:
        clips, config = batch["clips"], self.config
        shape = (len(clips), config.message_length, config.vocab_size)
        order = torch.rand(clips.shape[:2], device=DEVICE).argsort(1)
        return {
            "gumbel": -torch.rand(shape, device=DEVICE).clamp_(1e-20).log_().neg_().log_(),
            "speaker": torch.randn_like(clips),
            "listener": torch.randn_like(clips),
            "shuffled": clips.take_along_dim(order[..., None], 1),
            "kept": torch.rand(len(clips), config.visible_frames, device=DEVICE) >= config.frame_dropout,
        }

    def loss(self, batch: Weights, draws: Weights) -> Tensor:
        weights, config, clips = self.weights, self.config, batch["clips"]
        video = _mlp(
            weights, "speaker/encoder/mlp", (clips + config.clip_noise * draws["speaker"]).flatten(1)
        )
        video = video.unflatten(1, (config.message_length, -1)) + weights["speaker/positions"]
        symbols = self.speak(video, draws["gumbel"])

        hidden = torch.zeros(len(clips), self.width, device=DEVICE, requires_grad=True)
        words = 10 * linear(weights, "listener/embedding", symbols)
        for x in linear(weights, "listener/input_gates", words).unbind(1):
            hidden = self.listen(x, hidden, weights["listener/recurrent"])
        heard = linear(weights, "listener/projection", hidden).float() / self.width**0.5
        candidates = torch.stack([clips, clips.flip(1), draws["shuffled"]], 1)
        noisy = candidates + config.clip_noise * draws["listener"][:, None]
        seen = _mlp(weights, "listener/encoder/mlp", noisy.flatten(2)).float() / self.width**0.5
        distances = [(heard[:, None] - each).square().sum(-1) for each in (seen[None, :, 0], seen[:, 1:])]
        targets = torch.arange(len(clips), device=DEVICE)
        distinct = (batch["content"][:, None] != batch["content"]) | (targets[:, None] == targets)
        allowed = torch.cat([distinct, (candidates[:, 1:] != clips[:, None]).flatten(2).any(-1)], 1)
        loss = F.cross_entropy(
            (1 / (torch.cat(distances, 1) + 1e-4)).masked_fill(~allowed, -torch.inf), targets
        )
        if config.method == "game":
            return loss

        message = 0.3 * _mlp(weights, "message_prompt/mlp", symbols[::2] * config.vocab_size**0.5)
        message = message + weights["message_prompt/positions"]
        tokens = batch["tokens"][1::2]
        ids, digits = tokens.clamp(min=0).long(), self.constants["text_prompt/digits"]
        text = (
            digits[0, ids // 256]
            + digits[1, ids % 256]
            + F.embedding(batch["words"][1::2], weights["text_prompt/words"])
        )
        text = text + weights["text_prompt/positions"][: ids.shape[1]]
        length = max(message.shape[1], text.shape[1])
        prompts = message, text
        valids = torch.ones_like(message[..., 0], dtype=torch.bool), tokens >= 0
        # Interleaved, so that both languages take one pass through the GPT.
        prompt = torch.stack([F.pad(x.float(), (0, 0, 0, length - x.shape[1])) for x in prompts], 1).flatten(
            0, 1
        )
        valid = torch.stack([F.pad(x, (0, length - x.shape[1])) for x in valids], 1).flatten(0, 1)
        return loss + config.completion_weight * self.completion(batch | draws, prompt, valid)

    def completion(self, batch: Weights, prompt: Tensor, prompt_valid: Tensor) -> Tensor:
        weights, starts, length = (
            self.weights,
            batch["crop_starts"][:, None].long(),
            self.config.cropped_frames,
        )
        shown = torch.arange(self.config.visible_frames, device=DEVICE)
        shown, hidden = shown + length * (shown >= starts), starts + torch.arange(length, device=DEVICE)
        frames, target = (batch["windows"].take_along_dim(each[..., None], 1) for each in (shown, hidden))
        visible, counted = batch["valid"].gather(1, shown) & batch["kept"], batch["valid"].gather(1, hidden)
        frames = linear(weights, "completer/encoder", frames)
        parts = [
            prompt,
            frames + weights["completer/frame_positions"][shown],
            weights["completer/queries"][hidden],
        ]
        valid = torch.cat([prompt_valid, visible, torch.ones_like(counted)], 1)
        mask = valid[:, None].expand(-1, valid.shape[1], -1).tril()[:, None]
        outputs = self.gpt(torch.cat(parts, 1), [None] * len(self.blocks), mask, length)
        errors = (linear(weights, "completer/readout", outputs) - target).square().mean(-1)
        return sum((errors * counted)[half::2].sum() / counted[half::2].sum() for half in (0, 1))


def training_step(case: dict[str, Any]) -> Entry:
    batch = tensors(case["batch"])

    def build(weights: Weights, variant: Variant) -> Callable[[Weights | None], Tensor]:
        model = Model(case, weights, variant)
        return lambda draws: model.loss(batch, draws or model.draw(batch))

    return training(case, build, tensors(case["draws"]))
