"""A policy matches new sentences to those that it was taught, and refuses the rest."""

import dataclasses
import json
from unittest import mock

import numpy as np
import pytest

import ec2_jax
from ec2_jax import UnknownInstructionError, UserError
from ec2_jax.backbones.minilm import SentenceEncoder, download_encoder
from ec2_jax.commands import FewShotConfig
from ec2_jax.data import hub
from ec2_jax.policy.conversation import Conversation
from ec2_jax.policy.export import export_policy
from ec2_jax.policy.matching import Matcher
from ec2_jax.policy.observations import Keys
from ec2_jax.presets import with_preset
from ec2_jax.sweeps import following
from tests import reference_minilm
from tests.support import ROOT, run_here

pytestmark = pytest.mark.slow  # They download the encoder.

STORED = ROOT / "tests/data/version4/policy"
OBSERVATION = np.zeros((32, 32, 3), np.uint8), np.float32([0, 0.6, 0.2, 1])
COFFEE, HANDLE = "press the button on the coffee machine", "press the handle down"
TAUGHT = {"coffee-button": [COFFEE], "handle-press": [HANDLE]}


def taught(*sentences):
    return Matcher.fit((sentence, [sentence]) for sentence in sentences)


def chunk(policy, text, **options):
    policy.reset(text, **options)
    return policy.infer(*OBSERVATION).tolist()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matching") / "policy"
    batched = ec2_jax.load_policy(STORED).batched
    export_policy(dataclasses.replace(batched, matcher=Matcher.fit(TAUGHT.items())), folder)
    return folder


@pytest.fixture(scope="module")
def policy(exported):
    return ec2_jax.load_policy(exported)


def test_the_encoder_in_8_bits_is_close_to_the_reference():
    vectors = download_encoder()(reference_minilm.SENTENCES)[:, :: reference_minilm.STRIDE]
    np.testing.assert_allclose(vectors, json.loads(reference_minilm.PATH.read_text()), atol=6e-3)


@pytest.mark.parametrize(
    "pair",
    [
        ("open the jar", "close the jar"),
        ("push the cart", "pull the cart"),
        ("turn the wheel left", "turn the wheel right"),
        ("turn on the kettle on the desk", "turn off the kettle on the desk"),
        ("move the slider up", "move the slider down"),
        ("lock the gate", "unlock the gate"),
        ("zip the bag", "unzip the bag"),
        ("inflate the tube", "deflate the tube"),
        ("grab the rope", "release the rope"),
        ("push the crate to the left", "haul the crate to the left"),
        ("touch the vase", "do not touch the vase"),
        ("lift the pink sock", "lift the brown sock"),
        ("lift the fork", "lift the knife"),
        ("press button 2", "press button 3"),
        ("put the book on the tray", "put the tray on the book"),
        ("put the book on the tray", "take the book from the tray"),
        ("push the coin to the line", "push the coin away from the line"),
        ("slide the coin from left to right", "slide the coin from right to left"),
        ("打开抽屉", "关闭抽屉"),
    ],
)
def test_opposites_are_refused_alone_and_told_apart_together(pair):
    for one, other in (pair, pair[::-1]):
        with pytest.raises(UnknownInstructionError, match=one):
            taught(one).match(other)
        assert taught(*pair).match(f"please {one}" if one.isascii() else one).task == one


@pytest.mark.parametrize(
    ("sentence", "same", "other"),
    [
        ("put the ring on the peg", "slip the ring onto the peg", "wash the ring on the peg"),
        ("hammer the nail", "whack the nail with the hammer", "polish the hammer"),
        ("pull the cord down", "bring the cord down", "wipe down the cord"),
        ("grab the rope", "seize the rope", "burn the rope"),
        ("pick up the letter", "lift up the letter", "tear up the letter"),
        ("put the ball in the basket", "put the basketball in the basket", "throw the ball to me"),
    ],
)
def test_another_word_passes_only_for_the_same_action(sentence, same, other):
    matcher = taught(sentence)
    assert matcher.match(same).task == sentence
    with pytest.raises(UnknownInstructionError):
        matcher.match(other)


def test_an_unlisted_verb_does_not_choose_between_tasks_with_one_path():
    with pytest.raises(UnknownInstructionError, match="more than one task"):
        taught("push the puck into the box", "lift the puck into the box").match("ease the puck into the box")


def test_a_sentence_that_fits_two_opposites_is_refused():
    with pytest.raises(UnknownInstructionError, match="more than one task") as refusal:
        taught("open the left door", "open the right door", "fold the towel").match("open the door")
    assert "right door" in str(refusal.value) and "towel" not in str(refusal.value)


def test_right_now_is_not_taken_for_either_side():
    assert taught("turn the wheel").match("turn the wheel right now")
    for side in ("left", "right"):
        with pytest.raises(UnknownInstructionError):
            taught(f"turn the wheel {side}").match("turn the wheel right now")


def test_a_taught_sentence_needs_no_encoder():
    matcher = taught(HANDLE)
    with mock.patch.object(SentenceEncoder, "__call__", side_effect=AssertionError):
        assert matcher.match("Press the handle down!").sentence == HANDLE


def test_an_exported_policy_acts_on_a_new_wording_as_on_the_taught_one_offline(exported):
    with mock.patch.object(hub, "download", side_effect=AssertionError):
        policy, plain = ec2_jax.load_policy(exported), ec2_jax.load_policy(STORED)
        assert chunk(policy, "push down that handle") == chunk(plain, HANDLE) != chunk(plain, COFFEE)
    assert policy.task == "handle-press"
    assert (exported / "sentences.safetensors").stat().st_size < 25e6


def test_a_refusal_lists_what_it_knows_and_ends_the_episode_unless_it_is_not_strict(policy):
    policy.reset(COFFEE)
    with pytest.raises(UnknownInstructionError, match=f"{COFFEE}.*{HANDLE}.*strict"):
        policy.reset("pull the handle up")
    with pytest.raises(UserError, match=r"Call policy\.reset"):
        policy.act(*OBSERVATION)
    assert chunk(policy, "pull the handle up", strict=False) == chunk(
        ec2_jax.load_policy(STORED), "pull the handle up"
    )
    assert policy.task is None


def test_the_server_names_the_task_and_takes_strict(policy):
    def reply(**more):
        conversation = Conversation(policy.batched, Keys(policy.card, ()), None)
        keys = "observation/image", "observation/state"
        return conversation.reply(dict(zip(keys, OBSERVATION, strict=True)) | more)

    assert reply(prompt="push the coffee machine's button")["task"] == "coffee-button"
    assert reply(prompt="bake a cake", strict=False)["task"] is None
    with pytest.raises(UnknownInstructionError):
        reply(prompt="bake a cake")
    with pytest.raises(UserError, match="strict is a str"):
        reply(prompt=COFFEE, strict="no")


def test_evaluate_refuses_unless_it_is_not_strict(policy):
    with mock.patch("ec2_jax.evaluation.api.score", lambda policy, setup, config, told, films: told):
        assert ec2_jax.evaluate(policy, "handle-press", text="push down that handle") == [HANDLE]
        assert ec2_jax.evaluate(policy, "handle-press", text="bake a cake", strict=False) == ["bake a cake"]
        with pytest.raises(UnknownInstructionError):
            ec2_jax.evaluate(policy, "handle-press", text="bake a cake")


def test_a_sweeps_trials_play_a_sentence_that_would_be_refused(policy):
    told = following._instructions(policy.batched, mock.Mock(tasks=["handle-press", "hammer"]), "text")
    assert HANDLE in told["handle-press"] and told["hammer"] == following.unseen_sentences("hammer")


def test_few_shot_stores_every_sentence_that_it_taught(tmp_path, quick_compiles):
    settings = "policy.match_sentences=true", "fitting.steps=2", "policy.track=false", "policy.layout_scale=0"
    dataset = ROOT / "tests/data/version1/prepared/dataset"
    options = f"--model={STORED / 'model'}", f"--data={dataset}", "--config.demonstrations.count=1"
    run_here("few_shot", tmp_path, *options, *(f"--config.{each}" for each in settings))
    matcher = ec2_jax.load_policy(tmp_path / "policy").batched.matcher
    assert matcher.taught == {"coffee-button": ec2_jax.open_dataset(dataset)[0].instructions}


@pytest.mark.parametrize("preset", ["smoke", "paper_recipe", "paper", "first_frame", "demo"])
def test_only_the_default_recipe_matches_sentences(preset):
    assert with_preset(FewShotConfig(), preset).policy.match_sentences == (preset == "demo")
