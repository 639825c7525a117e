"""Our policy on PushT, by the code and the defaults of `few_shot`."""

import itertools
from pathlib import Path

import ec2_jax
from benchmarks.pusht.protocol import Clock, Result, environment, median_ms, serve
from ec2_jax.cli import load_config
from ec2_jax.imitation.fitting import fit_head
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.export import export_policy
from ec2_jax.policy.model import load_model
from ec2_jax.runtime.blocks import block_size
from ec2_jax.stages.few_shot import gather
from ec2_jax.training.loop import Monitor

_SAVED_EIGHTHS = (1, 2, 4, 8)


def train(launched: float, folder: str, dataset: str, model: str) -> Result:
    clock, count = Clock(launched), len(ec2_jax.open_dataset(dataset))
    settings = {"model_path": model, "data": dataset, "demonstrations.count": count}
    config, frozen = load_config("few_shot", "few_shot", settings), load_model(model)
    lessons = gather(config, frozen)
    every, eighths = config.fitting.steps * lessons.card.head.steps_factor // 8, itertools.count(1)

    def save(policy: BatchedPolicy) -> dict[str, float]:
        if (eighth := next(eighths)) in _SAVED_EIGHTHS:
            path = Path(folder, str(eighth * every))
            with clock.saving(eighth * every, path):
                export_policy(policy, path)
        return {}

    fit_head(config.imitation, frozen, Path(folder, "fit"), lessons, Monitor(save, every))
    return {"checkpoints": clock.checkpoints, "version": ec2_jax.__version__}


def score(checkpoint: str, episodes: int) -> Result:
    # A policy encodes a whole block of frames, however few episodes are in flight.
    played = ec2_jax.evaluate(ec2_jax.load_policy(checkpoint), environment, episodes, workers=block_size())
    return {"best_rewards": [each.best_reward for each in played.episodes]}


def infer(checkpoint: str) -> Result:
    policy, (seen, _) = ec2_jax.load_policy(checkpoint), environment().reset(seed=0)
    ((instruction, *_),) = policy.batched.instructions.values()
    policy.begin(instruction)
    ms = median_ms(lambda: policy.infer(seen["pixels"], seen["agent_pos"]))
    return {"ms": ms, "actions": policy.card.chunk}


if __name__ == "__main__":
    serve(train, score, infer)
