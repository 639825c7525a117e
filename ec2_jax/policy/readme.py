"""An exported policy's README.md, which the Hugging Face Hub shows as its model card."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ec2_jax.backbones.minilm import REPOSITORY
from ec2_jax.plugins import import_paths
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.storage import files

_UNSCORED = "It has not been scored."
_MATCHING = (
    f"\nIt refuses sentences that match none of them, using its copy of `{REPOSITORY}` (Apache-2.0).\n"
)
_PAGE = """\
---
library_name: ec2_jax
pipeline_tag: robotics
tags: [robotics, imitation-learning, jax]
---

# An ec2_jax policy

## Data

It was fitted on {card.demonstrations} demonstrations {source}, and is instructed by {card.modality}. \
Its tasks are:

{tasks}
{matching}
## Cameras and rate

{cameras}

It takes RGB frames of those sizes, and returns {card.chunk} actions at a time. {rate}

## Units

Values are in the demonstrations' own units, and in this order. The ranges are those that were demonstrated.

{ranges}

## Scores

{scores}

## Loading it

`POLICY` is this folder, or its id on the Hub as `ID` or `ID@REVISION`.

```python
import ec2_jax

policy = ec2_jax.load_policy(POLICY{trust})
policy.reset({card.modality}=instruction)
actions = policy.infer({image}, state)
```

`ec2-jax serve --policy POLICY` serves it to openpi's clients. It is no safety system: keep the robot's own \
limits on.
"""


def write_readme(policy: BatchedPolicy, folder: Path) -> None:
    card = policy.card
    own_classes = import_paths(policy.model.config, policy.model.backbone.config, card.head)
    page = _PAGE.format(
        card=card,
        source=_source(policy),
        tasks="\n".join(f"- {_as_text(task) or '(no name)'}" for task in policy.instructions),
        matching=_MATCHING if policy.matcher else "",
        cameras=_table(("Camera", "Height", "Width"), ((n, *size[:2]) for n, size in card.cameras.items())),
        rate=f"Send {card.fps:g} actions a second." if card.fps else "The demonstrations stated no rate.",
        ranges=_table(("Value", "Name", "Lowest", "Highest"), _ranges(policy)),
        scores=_UNSCORED,
        trust=f", trust={list(own_classes)!r}" if own_classes else "",
        image="frames_by_camera" if card.other_cameras else "frame",
    )
    files.write_text(folder / "README.md", page)


def add_scores(folder: Path, scores: Mapping[str, str]) -> None:
    """By what was measured. A resumed run leaves alone a page that has scores, or its author's edits."""
    path = folder / "README.md"
    if path.exists() and f"\n{_UNSCORED}\n" in (page := path.read_text(encoding="utf-8")):
        table = _table(("Measure", "Score"), scores.items())
        files.write_text(path, page.replace(f"\n{_UNSCORED}\n", f"\n{table}\n"))


def _source(policy: BatchedPolicy) -> str:
    if policy.card.hub_datasets:
        return f"from data that includes {_as_text(', '.join(policy.card.hub_datasets))} on the Hub"
    if policy.card.simulator:
        versions = ", ".join(f"{name} {version}" for name, version in policy.card.simulator.items())
        return f"by a scripted expert in simulation ({_as_text(versions)})"
    return "from its author's own data"


def _ranges(policy: BatchedPolicy) -> Iterable[Sequence[Any]]:
    names = {"state": policy.card.state_names, "action": policy.card.action_names}
    for kind in names if "signals" in policy.variables else ():
        signal, named = policy.variables["signals"][kind], dict(enumerate(names[kind]))
        for index, (low, high) in enumerate(zip(signal["low"], signal["high"], strict=True)):
            yield f"{kind} {index}", named.get(index, ""), f"{low:.4g}", f"{high:.4g}"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_as_text(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _as_text(words: str) -> str:
    """A task's or a column's name must not become a link, an image, HTML or a new cell."""
    escaped = re.sub(r"[\\`*_\[\]<>|&#~$:@]|(?<=www)\.", r"\\\g<0>", " ".join(words.split()), flags=re.I)
    return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", escaped)
