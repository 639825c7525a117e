"""The held-out measures, given speakers and clips whose right score is known."""

import dataclasses

import numpy as np
import pytest

from ec2_jax.analysis.completion import other_task_clips, plain_guesses
from ec2_jax.analysis.game import game_accuracy
from ec2_jax.analysis.report import Card, Media, Section, render_report
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.tokenizer import named_tokenizer
from ec2_jax.models.channel import Message
from tests.support import TINY, random_batch
from tests.test_data import numbered_clips

CLIPS = numbered_clips([4] * 200)


def play(says, sees):
    """Frames hold (clip, time). The speaker says one token, and the listener compares it with `sees`."""
    latents = np.array([(clip.index, time) for clip in CLIPS for time in range(4)], np.float32)

    def apply(name, first, candidates=None):
        if name == "speak":
            symbols = says(first)[:, None]
            return Message(symbols, symbols)
        return first[:, 0] @ np.arange(200.0)[:, None], sees(candidates)[..., None]

    result = game_accuracy(apply, ClipSampler(CLIPS, latents, named_tokenizer("bytes"), TINY), seed=0)
    assert (result["clips_per_round"], result["wins"]["accuracy"][1]) == (64, 1000)
    return {name: wins / rounds for name, (wins, rounds) in result["wins"].items()}


def name_of(clips):
    return np.eye(200)[clips[:, 0, 0].astype(int)]


def name_and_order(clips):
    return clips[..., 0, 0] + 0.01 * np.abs(clips[..., 1] - np.arange(4)).sum(-1)


def test_a_perfect_code_wins_every_round():
    assert play(name_of, name_and_order) == {"accuracy": 1, "same_task": 1, "reversed": 1, "shuffled": 1}


def test_a_listener_blind_to_order_loses_to_the_decoys():
    rates = play(name_of, lambda clips: clips[..., 0, 0])
    assert rates == {"accuracy": 0, "same_task": 1, "reversed": 0, "shuffled": 0}


def test_what_a_soft_message_carries_beside_its_token_does_not_count():
    def soft(clips):  # Its mean names the clip; its likeliest token is 0 or 199.
        share = clips[:, 0, :1] / 199
        return (1 - share) * np.eye(200)[0] + share * np.eye(200)[199]

    assert play(soft, name_and_order)["accuracy"] < 0.05


def test_plain_guesses_on_a_straight_line():
    batch = random_batch()._replace(windows=np.tile(np.arange(8.0)[:, None], (4, 1, 1)))
    batch.valid[1, 6:] = False
    guesses = plain_guesses(batch, cropped=4)
    np.testing.assert_allclose(guesses["interpolate"][..., 0], [[1, 2, 3, 4], [1] * 4, [3, 4, 5, 6], [3] * 4])
    np.testing.assert_allclose(guesses["repeat"][..., 0], [[0, 0, 5, 5], [1] * 4, [2, 2, 7, 7], [3] * 4])


def test_a_wrong_prompt_has_another_task_and_no_sentence_in_common():
    rng = np.random.default_rng(0)
    for clip, index in zip(CLIPS, other_task_clips(CLIPS, np.arange(200), rng), strict=True):
        assert CLIPS[index].task != clip.task
        assert not set(CLIPS[index].instructions) & set(clip.instructions)
    alike = [dataclasses.replace(clip, instructions=["push"]) for clip in CLIPS]
    assert other_task_clips(alike, np.arange(3), rng) is None


@pytest.mark.parametrize("text", ["<script>alert(1)</script>", '" onload="alert(1)'])
def test_users_text_stays_text_in_the_report(text):
    picture = Media("image/png", b"")
    page = render_report(
        text, [Section(text, text, picture, [[text], [text]], [Card(picture, text, [text])])]
    )
    assert text not in page
    assert page.count("alert(1)") == 10
