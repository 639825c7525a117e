import dataclasses
import functools

import jax
import numpy as np
import pytest

import ec2_jax
from ec2_jax.config import PolicyConfig
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.imitation.encoding import Entry, channels_of, encoded
from ec2_jax.imitation.examples import Demonstration, instruction_choices, make_examples
from ec2_jax.policy.core import BatchedPolicy, Card
from ec2_jax.stages import few_shot
from ec2_jax.training.metrics import read_metrics
from tests.support import assert_same_trees, moving_square, run_here, with_successes


def card(modality="text", **head):
    return Card(modality, 80.0, (32, 32, 3), 2, 3, "", 1, {}, PolicyConfig(**head))


def demonstration(model, index, task="slide", length=12):
    frames = moving_square(index, length).frames
    return Demonstration(
        task,
        [f"{task} it"],
        [lambda: frames],
        model.backbone(frames),
        np.ones((length, 2)),
        np.ones((length, 3)),
    )


@pytest.mark.parametrize("chunk, head", [(1, {}), (3, {"track": False}), (8, {"keypoints": 2}), (20, {})])
def test_training_and_looking_give_the_head_the_same_inputs(demo, tmp_path, chunk, head):
    model, rng = ec2_jax.load_model(demo / "model"), np.random.default_rng(0)
    frames, proprio = rng.integers(0, 256, (61, 32, 32, 3), np.uint8), rng.random((61, 2), np.float32)
    frames[:, 8:24, 8:24] = frames[0, 8:24, 8:24]
    shown = Demonstration(
        "slide", ["slide it"], [lambda: frames], model.backbone(frames), proprio, np.ones((61, 3))
    )
    moved = [
        dataclasses.replace(shown, films=[functools.partial(np.roll, frames, 4 * by, 1)])
        for by in (1, 0, -1, 1)
    ]
    beside = {}
    if "keypoints" in head:
        write_dataset(
            tmp_path / "data", [Episode("noise", 80.0, list(map(encode_png, frames)), ["slide it"])]
        )
        dataset = Dataset(tmp_path / "data")
        entries = [Entry.of(dataset, 0, "slide", dataset[0])]
        beside["channels"] = channels_of(model.backbone, entries)
        grids = encoded(entries, model.backbone, beside["channels"])[0].demonstration.grids
        shown = dataclasses.replace(shown, grids=grids)
    variables, examples, prompts = make_examples(
        model, card(chunk=chunk, **head), [shown, *moved], range(1, 5), 0
    )
    frame, gpt, prompt, _, layout, grid = examples[0].inputs
    assert layout.any()

    policy = BatchedPolicy(model, card(chunk=chunk, **head), variables | beside, {})
    state = policy.init(["slide it"])
    for step in range(0, 61, chunk):
        state, inputs = policy.perceive(state, frames[None, step], proprio[None, step], block=1)
        for seen, trained in zip(
            inputs[:5],
            (frame[step], gpt[step, 0], prompts[prompt[step, 0]], proprio[step], layout[step]),
            strict=True,
        ):
            np.testing.assert_allclose(seen[0], trained, atol=2e-3, rtol=1e-3)
        if "keypoints" in head:
            np.testing.assert_allclose(inputs.grid[0], grid[step], atol=1e-2)


def test_an_instruction_video_is_another_episode_of_the_same_task(demo):
    model, rng = ec2_jax.load_model(demo / "model"), np.random.default_rng(0)
    shown = [demonstration(model, index, task) for index, task in enumerate("ababa")]
    videos, allowed = instruction_choices(model, card("video", video_noise=0), shown, rng)
    allowed = list(map(list, allowed))
    assert allowed == [[2, 4], [3], [0, 4], [1], [0, 2]]
    assert np.array_equal(videos, [each.as_video(model) for each in shown])
    _, noisy = instruction_choices(model, card("video"), shown, rng)
    assert [sorted({choice // 32 for choice in choices}) for choices in noisy] == allowed
    with pytest.raises(ec2_jax.UserError, match="task 'b' needs two demonstrations"):
        instruction_choices(model, card("video"), shown[:3], rng)


def opposite_lessons():
    """The same frames under two sentences, with opposite actions in the first column."""
    return [
        moving_square(
            index,
            id=f"{text} {index}",
            instructions=[text],
            actions=np.tile(np.float32([sign * 50, 0.25, index]), (12, 1)),
            proprio=np.tile(np.float32([3, index]), (12, 1)),
        )
        for index in range(2)
        for text, sign in (("go up", 1), ("halt and sink", -1))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["smoke", "paper_recipe,smoke"])
def test_the_sentence_decides_the_action_and_a_constant_column_comes_back(demo, tmp_path, preset):
    episodes = opposite_lessons()
    write_dataset(tmp_path / "data", episodes)
    options = "--model", demo / "model", "--data", tmp_path / "data", "--config.fitting.steps=1500"
    run_here("few_shot", tmp_path / "run", *options, preset=preset)
    policy = ec2_jax.load_policy(tmp_path / "run/policy")
    for episode in episodes:
        policy.reset(text=episode.instructions[0])
        actions = np.array([policy.act(*seen) for seen in zip(episode.frames, episode.proprio, strict=True)])
        assert np.abs(actions[:, 0] - episode.actions[:, 0]).mean() < 10
        assert (actions[:, 1] == 0.25).all()
    with pytest.raises(ec2_jax.UserError, match="3 actions"):
        ec2_jax.evaluate(policy, "hammer", text="go up")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"fps": 30.0}, "Episode halt and sink 1 has fps 30.0, but go up 0 has 10.0"),
        ({"actions": np.full((12, 3), np.nan)}, "Episode halt and sink 1 has a NaN"),
    ],
)
def test_bad_demonstrations_are_named(demo, tmp_path, change, message):
    *good, last = opposite_lessons()
    write_dataset(tmp_path / "data", [*good, dataclasses.replace(last, **change)])
    with pytest.raises(SystemExit, match=message):
        run_here("few_shot", tmp_path / "run", "--model", demo / "model", "--data", tmp_path / "data")


def test_prepared_demonstrations_give_the_policy_that_recorded_ones_do(demo, tmp_path):
    run_here("prepare", tmp_path / "prepared", "--config.record=demonstrations")
    run_here("few_shot", tmp_path / "run", "--model", demo / "model", "--data", tmp_path / "prepared/dataset")
    heads = [
        path / "head.safetensors" for path in (tmp_path / "run/policy", demo / "policies/drawer-open/text")
    ]
    assert heads[0].read_bytes() == heads[1].read_bytes()


@pytest.mark.slow
def test_the_papers_recipe_runs_from_pretraining_to_best_and_final_scores(demo, tmp_path, monkeypatch):
    options = {"preset": "paper_recipe,smoke"}
    summary = run_here("pretrain", tmp_path / "pretrain", **options)["summary"]
    assert summary["completion_emergent"] < summary["completion_repeat"]
    score, scored, successes = few_shot.score, [], iter([1, 3, 0, 2])

    def rising_then_falling(policy, *arguments):
        scored.append(jax.device_get(policy.variables["params"]["head"]))
        return with_successes(score(policy, *arguments), next(successes))

    monkeypatch.setattr(few_shot, "score", rising_then_falling)
    online = ["evaluate_every=250", "fitting.steps=1000", "evaluation.horizon=3", "evaluation.episodes=4"]
    online = [f"--config.{each}" for each in (*online, "instruction=video")]
    summary = run_here(
        "few_shot", tmp_path / "fit", "--model", tmp_path / "pretrain/model", *online, **options
    )["summary"]
    rows = read_metrics(tmp_path / "fit")
    assert rows[-1]["action_error"] < rows[0]["action_error"]
    rates = {row["step"]: row["success_rate"] for row in rows if "success_rate" in row}
    assert rates == {250: 0.25, 500: 0.75, 750: 0, 1000: 0.5}
    assert (summary["success_best"], summary["success_final"]) == (0.75, 0.5)
    # Each score is of another checkpoint, and the exported one is the final one, not the best.
    head = ec2_jax.load_policy(tmp_path / "fit/policy").batched.variables["params"]["head"]
    assert len({each["hidden0"]["kernel"].tobytes() for each in scored}) == 4
    assert_same_trees(head, scored[-1])
    assert jax.tree.map(np.shape, head["hidden0"])["kernel"] == (32 + 4, 64)  # The GPT's output and proprio.
