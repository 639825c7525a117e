import functools
import itertools
import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ec2_jax
from ec2_jax import cli
from ec2_jax.config import DriverConfig
from ec2_jax.errors import UserError
from ec2_jax.lcil import car, grammar, town
from ec2_jax.lcil import figures as driving
from ec2_jax.lcil.demonstrations import Demonstrations, episodes
from ec2_jax.lcil.methods import METHODS, Driver
from ec2_jax.lcil.repeats import Repeat
from ec2_jax.objectives.words import reconstruction_loss, skip_gram_loss
from tests.support import read_results, run_here

pytestmark = pytest.mark.xdist_group("driving")


def test_the_grammar_has_the_papers_size():
    # At a junction: 7 ways to say left, 7 right and 6 straight, at 15 places, in either order. There are
    # 7 openings, 6 links and 7 endings. Three clauses may go without the opening and the ending.
    clauses = (7 + 7 + 6) * 15 * 2
    one_junction, all_three = 7 * clauses * 7, 8 * clauses * 6 * clauses * 6 * clauses * 8
    assert grammar.sentence_count() == 3 * one_junction + all_three
    assert (len(grammar.WORDS), round(grammar.sentence_count(), -9)) == (71, 498e9)  # As docs/lcil.md says.
    lengths = [
        sum(choose(len(each.split()) for each in slot) for slot in grammar.slots(route))
        for route in town.ROUTES
        for choose in (min, max)
    ]
    assert (min(lengths), max(lengths)) == (11, 31)
    # Counted one by one, no two choices give the same sentence.
    single = [" ".join(parts) for route in town.MULTI for parts in itertools.product(*grammar.slots(route))]
    assert len(set(single)) == len(single)


@given(route=st.sampled_from(town.ROUTES), seed=st.integers(0, 99))
def test_sentences_say_their_route_and_test_ones_are_never_trained_on(route, seed):
    training, test = (grammar.draw(route, 300, np.random.default_rng(seed), each) for each in (False, True))
    assert set(training).isdisjoint(test)
    for sentence in test:
        assert [word for word in sentence.split() if word in ("left", "right")] == [
            t for t in route if t in ("left", "right")
        ]


def test_a_sentence_is_read_as_people_type_it_and_an_unknown_word_is_named():
    assert (grammar.encode(" Turn LEFT, at the bakery!") == grammar.encode("turn left at the bakery")).all()
    for sentence, message in (
        ("turn lefft at the pub", r"'lefft' \(left\?\), 'pub'"),
        ("", "0 words"),
        ("go " * 32, "32 words"),
    ):
        with pytest.raises(UserError, match=message):
            grammar.encode(sentence)


def test_unseen_routes_are_made_of_seen_parts_and_leave_from_the_same_place():
    for name in ("ambiguous", "harder"):
        _, seen, unseen = town.EXPERIMENTS[name]
        assert set(seen).isdisjoint(unseen)
        assert {part for route in unseen for part in enumerate(route)} <= {
            p for route in seen for p in enumerate(route)
        }
        assert len({tuple(town.centre_line(route)[0]) for route in (*seen, *unseen)}) == 1


@pytest.mark.slow
def test_the_controller_follows_each_route_and_is_judged_to_follow_no_other():
    _, lines, keys = episodes(town.WHOLE, len(town.WHOLE), np.random.default_rng(0))
    drives = jax.jit(
        jax.vmap(lambda line, key: car.drive(functools.partial(car.controller, line), line, key))
    )(lines, keys)
    judge = jax.jit(jax.vmap(jax.vmap(car.followed, (0, None, None)), (None, 0, 0)))
    assert np.array_equal(judge(lines, drives.observations, drives.under_way), np.eye(len(lines)))
    assert len(np.unique(drives.observations[:, 0], axis=0)) == len(lines)
    stopping = car.drive(lambda _: jax.numpy.array([0, -1.0]), lines[13], keys[0])
    assert not stopping.followed


def test_word_losses_ignore_padding():
    ids, logits = np.array([[0, 1, -1]]), np.log([[[0.5, 0.5], [0.9, 0.1], [0.1, 0.9]]])
    assert reconstruction_loss(logits, ids) == pytest.approx(-np.log(0.5 * 0.1) / 2)
    assert skip_gram_loss(np.log([[0.2, 0.8], [0.4, 0.6]]), ids, 2) == pytest.approx(-np.log(0.8 * 0.4) / 2)


@pytest.mark.slow
def test_a_frozen_encoder_gets_no_gradient():
    batch = Demonstrations(town.COMPOSITE, 9, 0, held_out=True).sample(np.random.default_rng(0), 4, 2)
    module, key = Driver(DriverConfig(hidden=(8,)), "lcil"), jax.random.key(0)
    constants = {"constants": {"words": np.eye(71, 8, dtype=np.float32) + 0.1, "freeze_from": 0.5}}

    @jax.jit
    def gradient(batch, progress):
        params = module.apply(constants, batch, key, 0.0, method="loss", mutable=True, rngs=key)[1]["params"]
        return jax.grad(
            lambda p: module.apply({**constants, "params": p}, batch, key, progress, method="loss")[0]
        )(params)

    before, after = gradient(batch, 0.4), gradient(batch, 0.5)
    assert before["encoder"]["recurrent"].any() and not after["encoder"]["recurrent"].any()
    assert after["decoder"]["readout"]["kernel"].any()


@pytest.mark.slow
def test_lcil_drives_the_routes_that_unseen_sentences_tell_it(tmp_path):
    config = cli.load_config("lcil", "lcil", {"driving.steps": "800", "episodes": "36"})
    repeat = Repeat(config, town.COMPOSITE, 7, tmp_path)
    driver = repeat.fit("lcil")
    assert np.mean(repeat.test(driver)["composite"]["followed"]) > 0.8
    driver.save(tmp_path / "driver")
    journey = ec2_jax.load_driver(tmp_path / "driver").drive(
        "Turn right at the bakery, then go left at the school, and carry on at the church."
    )
    assert journey.turns == {"bakery": "right", "school": "left", "church": "straight"}


@pytest.mark.slow
def test_the_command_reports_resumes_and_drives_a_sentence(tmp_path, capsys):
    with pytest.raises(SystemExit, match="'pub'"):
        run_here("lcil", tmp_path, "--say", "go to the pub")
    assert not list(tmp_path.iterdir())
    results = run_here("lcil", tmp_path)
    assert results["summary"].keys() >= {"routes_seen", "routes_unseen"}
    assert {len(each["action_error"]) for e in results["experiments"].values() for each in e.values()} == {2}
    assert "1.064" in (tmp_path / "report.html").read_text()
    shutil.rmtree(tmp_path / "driver")
    assert (
        run_here("lcil", tmp_path, "--say", "turn left at the bakery")["experiments"]
        == results["experiments"]
    )
    assert "The car" in capsys.readouterr().out and (tmp_path / "route.png").exists()
    assert read_results(tmp_path)["claims"] == results["claims"]


@pytest.mark.parametrize(
    "ratio, noise, verdict", [(5, 0.01, "holds"), (2, 0.01, "does not hold"), (3.1, 1, "too close to call")]
)
def test_a_claim_needs_its_ratio_beyond_the_seeds_noise(ratio, noise, verdict):
    errors = {method: np.ones(4) for method in METHODS} | {"elcil": ratio + noise * np.array([1, -1, 1, -1])}
    results = {
        name: {m: [{"action_error": x} for x in each] for m, each in errors.items()}
        for name in town.EXPERIMENTS
    }
    assert driving.claims(results)[0]["verdict"] == verdict
