"""Counts the work in a compiled program. XLA's own analysis counts a loop's body only once."""

import collections
import functools
import math
import re

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*)$", re.MULTILINE)
_COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")


def count(text: str) -> collections.Counter[str]:
    """For one device: `flops` of matmuls, and for each kind of collective the bytes of its results."""
    computations = dict(
        re.findall(r"^(?:ENTRY )?(%\S+) \([^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    )

    @functools.cache
    def within(name: str) -> collections.Counter[str]:
        instructions = _INSTRUCTION.findall(computations[name])
        types = {own: kind for own, kind, _, _ in instructions}
        totals: collections.Counter[str] = collections.Counter()
        for _, kind, operation, rest in instructions:
            if operation == "dot":
                (_, left), (_, result) = (
                    _arrays(types[re.findall(r"%[^\s,)]+", rest)[0]])[0],
                    _arrays(kind)[0],
                )
                axes = re.findall(r"\d+", re.findall(r"lhs_contracting_dims=\{(.*?)\}", rest)[0])
                totals["flops"] += 2 * math.prod(result) * math.prod(left[int(axis)] for axis in axes)
            elif operation.removesuffix("-done") in _COLLECTIVES:
                totals[operation.removesuffix("-done")] += sum(
                    size * math.prod(shape) for size, shape in _arrays(kind)
                )
            trips = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
            for callee in re.findall(r"(?:calls|body|to_apply)=(%[^\s,]+)", rest):
                totals.update(
                    {key: value * (int(trips[1]) if trips else 1) for key, value in within(callee).items()}
                )
        return totals

    return within(re.findall(r"^ENTRY (%\S+)", text, re.MULTILINE)[0])


def _arrays(kind: str) -> list[tuple[int, list[int]]]:
    """The item size and shape of each array in a type such as `(f32[2,3], pred[])`."""
    found = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", kind)
    return [(int(bits or 8) // 8, [int(size) for size in shape.split(",") if size]) for bits, shape in found]
