"""What each hand-written kernel earns: a stage with all of them, and with one replaced by its plain form."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any
from unittest import mock

from benchmarks.contest import Entry, contest
from benchmarks.record import Record, arguments, print_table
from benchmarks.run import STAGES, TOLERANCE

_JOINT = "Joint step, micro, batch 64"
_ROWS = (
    ("speaking", _JOINT),
    ("matmuls", _JOINT),
    ("winograd", "Frames to features, a frame"),
)


def _plain_speak(gpt: Any, readout: Any, embedding: Any, _: float, video: Any, channel: Any) -> Any:
    return gpt.parent.speaker.decode(video, channel)


_REPLACEMENTS: dict[str, tuple[str, Callable[..., Any]]] = {
    "speaking": ("ec2_jax.models.kernels.speaking.speak", _plain_speak),
    "matmuls": ("ec2_jax.models.kernels.matmuls.rows_times", lambda x, kernel: x @ kernel),
    "winograd": ("ec2_jax.backbones.resnet.for_cpu", lambda weights: weights),
}


def _contender(settings: dict[str, Any], plain: bool) -> Entry:
    if plain:
        mock.patch(*_REPLACEMENTS[settings["kernel"]]).start()
    stage = STAGES[settings["stage"]]
    return pkgutil.resolve_name(stage.contenders["ours"])(stage.settings)._replace(case=settings)


with_kernel, without_kernel = (functools.partial(_contender, plain=plain) for plain in (False, True))


def main() -> None:
    record = Record(arguments("kernels", __doc__).parse_args().output)
    contenders = {name: f"benchmarks.kernels:{name}" for name in ("with_kernel", "without_kernel")}
    lines = []
    for kernel, stage in _ROWS:
        row = record.row(kernel, contest, contenders, {"kernel": kernel, "stage": stage}, 3, TOLERANCE)
        fast, plain = (row[name]["ms"] for name in contenders)
        lines.append([f"`{kernel}`", stage, f"{fast:.3g}", f"{plain:.3g}", f"{plain / fast:.2f}"])
    print_table(["Kernel", "Stage", "With it, ms", "Plain, ms", "Ratio"], lines)


if __name__ == "__main__":
    main()
