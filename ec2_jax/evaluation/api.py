"""`ec2_jax.evaluate`: scores a policy, or any batched function, in a task or a Gymnasium environment."""

from collections.abc import Sequence
from typing import Any

from ec2_jax.config import EnvironmentConfig, Rule, ScoringConfig, from_dict
from ec2_jax.data.video import Video
from ec2_jax.envs.gym.setup import Source
from ec2_jax.envs.tasks import is_gymnasium
from ec2_jax.errors import UserError
from ec2_jax.evaluation.outcomes import Evaluation
from ec2_jax.evaluation.scoring import Function, score
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.policy.streaming import Policy


def evaluate(
    policy: Policy | Function,
    task: Source,
    episodes: int = 50,
    seed: int = 0,
    engine: str = "mujoco",
    *,
    text: str | None = None,
    video: Video | None = None,
    strict: bool = True,
    camera: str | None = None,
    horizon: int | None = None,
    rule: Rule | None = None,
    perturbation: str | None = None,
    image_size: int | None = None,
    starts_from: str | None = None,
    image: str | None = None,
    state: str | Sequence[str] | None = None,
    workers: int = 0,
    batch_size: int = 256,
    films: int = 0,
) -> Evaluation:
    """Rolls a policy out. What is left out is the policy's own, or else the task's.

    `task` is a built-in task's name, a Gymnasium id, or a function that makes a Gymnasium environment,
    whose observation has the keys `image` and `state`.

    A `text` that matches nothing that the policy was taught is refused, unless `strict` is False.

    A function `(images, proprio) -> actions` may stand in for a policy. It returns one action
    per episode, or a chunk of them. `workers` and `batch_size` change no outcome. The first
    `films` episodes keep their frames.

    `perturbation` is one of object, camera, light, distractor, noise, jpeg and frozen, or several
    joined by +.
    """
    protocol = _given(
        episodes=episodes,
        engine=engine,
        horizon=horizon,
        rule=rule,
        batch_size=batch_size,
        perturbation=perturbation,
    )
    config = from_dict(ScoringConfig, {"seed": seed, "workers": workers, "evaluation": protocol})
    reading = from_dict(
        EnvironmentConfig, _given(image=image, state=[state] if isinstance(state, str) else state)
    )
    view = _given(camera=camera, image_size=image_size, starts_from=starts_from)
    if horizon == 0:  # In a config, 0 stands for the task's own.
        raise UserError("horizon must be greater than 0. Leave it out for the task's own.")
    if not (isinstance(task, str) or callable(task)):
        raise UserError("Give a task's name, a Gymnasium id, or a function that makes the environment.")
    if reading != EnvironmentConfig() and isinstance(task, str) and not is_gymnasium(task):
        raise UserError(f"image and state are for Gymnasium environments. Leave them out for {task}.")
    if isinstance(policy, Policy):
        given = None if text is None and video is None else [policy.batched.instruction(text, video, strict)]
        return score(policy.batched, own_setup(policy.batched, task, reading, **view), config, given, films)
    if not callable(policy) or text is not None or video is not None:
        raise UserError(
            "Pass what load_policy returns, or a function (images, proprio) -> actions with no text or video."
        )
    return score(policy, own_setup(None, task, reading, **view), config, None, films)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
