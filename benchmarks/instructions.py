"""How often a new wording is matched to its task, and a foreign instruction is refused.

A matched wording gives the GPT a taught sentence, so the policy then acts exactly as under that sentence.
"""

import collections
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.config import DemonstrationConfig
from ec2_jax.envs.metaworld.tasks import TASKS as METAWORLD
from ec2_jax.envs.sentences import all_sentences, draw_sentences
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import UnknownInstructionError
from ec2_jax.policy.matching import Matcher

_COUNTS = ("wordings", "followed", "wrong_task", "foreign", "refused")
_MOST_MISSES = 40  # Beyond this, a row does not list them.


def read_policies(split: str) -> list[dict[str, Any]]:
    if split == "templates":
        return [
            {"group": "1 task, 1 sentence", "sentences": [plain], "wordings": dict.fromkeys(rest, plain)}
            for plain, *rest in map(all_sentences, TASKS)
        ]
    path = Path(__file__).with_name("wordings") / f"{split}.toml"
    return list(tomllib.loads(path.read_text(encoding="utf-8"))["policy"])


def lessons(policy: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """A built-in task is taught as many sentences as the default number of demonstrations draw."""
    yield from ((sentence, [sentence]) for sentence in policy.get("sentences", ()))
    rng, tasks = np.random.default_rng(0), policy.get("tasks", ())
    for task in METAWORLD if tasks == "MetaWorld" else tasks:
        yield from ((task, draw_sentences(task, None, rng)) for _ in range(DemonstrationConfig().count))


def understood(matcher: Matcher, text: str) -> str | None:
    try:
        return matcher.match(text).task
    except UnknownInstructionError:
        return None


def measure(policies: list[dict[str, Any]]) -> Row:
    counts: collections.Counter[str] = collections.Counter()
    misses = {}
    for policy in policies:
        matcher = Matcher.fit(lessons(policy))
        assert matcher
        for text, meant in (policy["wordings"] | dict.fromkeys(policy.get("foreign", ()))).items():
            task = understood(matcher, text)
            if meant:
                counts.update(wordings=1, followed=task == meant, wrong_task=task not in (meant, None))
            else:
                counts.update(foreign=1, refused=task is None)
            if task != meant:
                misses[text] = {"meant": meant, "understood": task}
    row = {name: int(counts[name]) for name in _COUNTS}
    return {**row, "misses": misses} if len(misses) <= _MOST_MISSES else row


def main() -> None:
    parser = arguments("instructions", __doc__)
    parser.add_argument("--split", choices=("development", "templates", "test"), default="test")
    options = parser.parse_args()
    record, groups = Record(options.output), collections.defaultdict(list)
    for policy in read_policies(options.split):
        groups[policy["group"]].append(policy)
    rows = {group: record.row(f"{options.split}: {group}", measure, own) for group, own in groups.items()}
    rows["All"] = {name: sum(row[name] for row in rows.values()) for name in _COUNTS}
    print_table(
        ("Policy", "New wordings", "Followed", "Wrong task", "Foreign", "Refused"),
        ((group, *(row[name] for name in _COUNTS)) for group, row in rows.items()),
    )


if __name__ == "__main__":
    main()
