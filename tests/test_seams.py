"""A user's own method, backbone and head, through the examples; and the two built-in heads."""

import dataclasses

import jax
import numpy as np
import pytest

import ec2_jax
from ec2_jax import plugins
from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig, ImitationConfig, ModelConfig, PolicyConfig
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import Examples, Imitation, Inputs
from ec2_jax.imitation.fitting import train_head
from ec2_jax.policy.model import call
from ec2_jax.training.metrics import read_metrics
from tests.support import NO_PROMPT, ROOT, run_here

METHOD, BACKBONE = "examples.own_method:Matching", "examples.own_backbone:RandomPatches"
HEAD = "examples.own_head:Binned"


@pytest.mark.parametrize("name", ["method", "backbone", "head", "environment"])
def test_an_example_is_short(name):
    assert len((ROOT / f"examples/own_{name}.py").read_text().splitlines()) <= 60


@pytest.mark.slow
def test_the_examples_go_from_pre_training_to_a_score_and_each_needs_trust(tmp_path):
    def flags(*settings):
        return [f"--config.{each}" for each in settings]

    own = f"model.method={METHOD}", "model.options=temperature=0.2"
    seeing = f"backbone.weights={BACKBONE}", "backbone.options=patch=4,channels=8"
    run_here("pretrain", tmp_path / "model", *flags(*own, *seeing))
    assert read_metrics(tmp_path / "model")[-1]["chance_of_own_task"] > 0.8  # One of four by chance.

    trust = ["--trust", METHOD, "--trust", BACKBONE]
    fitting = flags(f"policy.head={HEAD}", "policy.options=bins=33", "demonstrations.count=4")
    fitted = run_here("few_shot", tmp_path / "fit", "--model", tmp_path / "model/model", *trust, *fitting)
    assert fitted["summary"]["action_error"] < 0.5

    path = tmp_path / "fit/policy"
    with pytest.raises(UserError, match=f"--trust {METHOD} --trust {BACKBONE} --trust {HEAD}"):
        ec2_jax.load_policy(path, [METHOD, HEAD])
    policy = ec2_jax.load_policy(path, [METHOD, BACKBONE, HEAD])
    model = policy.batched.model
    assert (model.method.temperature, model.backbone.weights["kernel"].shape) == (0.2, (4, 4, 3, 8))
    assert policy.batched.variables["params"]["head"]["DenseGeneral_0"]["bias"].shape == (8, 4, 33)
    assert ec2_jax.evaluate(policy, "drawer-open", 4).success_rate > 0


@pytest.mark.parametrize(
    "config, role, message",
    [
        (ModelConfig(options=("width=3",)), "method", "'ec2' has no option 'width'. Its options are: none"),
        (ModelConfig(method=METHOD, options=("temperature=hot",)), "method", "cannot take temperature=hot"),
        (PolicyConfig(head="flow", options=("steps=100000",)), "head", "less than or equal to 100"),
        (PolicyConfig(head="flwo"), "head", "Choose from regression, flow"),
        (BackboneConfig(weights=HEAD), "backbone", "must be a subclass of ec2_jax.backbones.base.Backbone"),
    ],
)
def test_a_wrong_class_or_option_is_named(config, role, message):
    with pytest.raises(UserError, match=message):
        plugins.own_settings(config, role)


def test_a_backbones_options_and_code_are_part_of_its_features_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = (
        "from examples.own_backbone import RandomPatches\nclass Mine(RandomPatches):\n    unused: int = 0\n"
    )
    (tmp_path / "my_backbone.py").write_text(source)
    config = BackboneConfig("my_backbone:Mine")
    digests = [Encoder.pretrained(each).digest() for each in (config, config)]
    digests.append(Encoder.pretrained(dataclasses.replace(config, options=("unused=1",))).digest())
    (tmp_path / "my_backbone.py").write_text(source + "# Edited.\n")
    digests.append(Encoder.pretrained(config).digest())
    assert digests[0] == digests[1] and len(set(digests)) == 3


def observed(positions):
    nothing = np.zeros((len(positions), 0), np.float32)
    return Inputs(nothing, nothing, nothing, np.float32(positions), nothing)


def round_the_obstacle(side, rng, chunk):
    """From (0, 0) to (0, 1), past an obstacle at (0, 0.5). Actions are displacements."""
    along = np.linspace(0, 1, 17)
    path = np.column_stack([side * 0.3 * np.sin(np.pi * along), along]) + rng.normal(0, 0.002, (17, 2))
    ahead = np.arange(16)[:, None] + np.arange(chunk)
    inputs = observed(path[:-1])
    inputs = inputs._replace(gpt=inputs.gpt[:, None], prompt=np.zeros((16, 1), int))
    return Examples(inputs, np.float32(np.diff(path, axis=0))[ahead.clip(max=15)], ahead < 16)


@pytest.mark.slow
def test_round_an_obstacle_the_flow_head_takes_a_side_and_regression_averages_them(tmp_path):
    rng, passes = np.random.default_rng(0), {}
    examples = [round_the_obstacle(side, rng, 8) for side in (-1, 1) * 20]
    config = ImitationConfig()
    for name in ("regression", "flow"):
        head = PolicyConfig(head=name, chunk=8, loss="huber", drift=0)
        variables = train_head(
            config, head, examples, NO_PROMPT, ["pass"] * 40, folder=tmp_path / name, description=""
        )
        draws = np.arange(200)[:, None]
        chunks = call(Imitation(head, 2), "act", variables, observed(np.zeros((200, 2))), draws)
        passes[name] = jax.device_get(chunks)[..., 0].sum(1)  # How far to the side it is at the obstacle.
    assert np.abs(passes["regression"]).max() < 0.1
    assert (np.abs(passes["flow"]) > 0.2).mean() > 0.9 and 0.3 < (passes["flow"] > 0).mean() < 0.7


@pytest.mark.slow
def test_a_flow_policy_repeats_under_a_seed_and_its_batch_changes_nothing(demo, tmp_path):
    run_here("few_shot", tmp_path, "--model", demo / "model", "--config.policy.head=flow")
    policy, actions = ec2_jax.load_policy(tmp_path / "policy"), []
    for seed in (7, 7, None, None):
        policy.reset(text="open the drawer", seed=seed)
        actions.append(policy.act(np.zeros((32, 32, 3), np.uint8), [0, 0.6, 0.2, 1]).tobytes())
    assert actions[0] == actions[1] and len(set(actions)) == 3
    together, apart = (
        ec2_jax.evaluate(policy, "drawer-open", 3, horizon=24, batch_size=size, films=3) for size in (3, 1)
    )
    assert np.array_equal(*([each.frames for each in result.episodes] for result in (together, apart)))
