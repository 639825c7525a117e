import csv
import shutil

import numpy as np
import pytest

import ec2_jax
from ec2_jax.analysis.statistics import stratified_interval
from ec2_jax.commands import SweepConfig
from ec2_jax.config import ModelConfig
from ec2_jax.errors import UserError
from ec2_jax.stages import sweep
from ec2_jax.storage import files
from ec2_jax.sweeps import following, grid
from ec2_jax.sweeps.cells import Cells
from ec2_jax.sweeps.scores import Cell, group_scores
from ec2_jax.sweeps.tables import build_tables
from ec2_jax.sweeps.trends import build_trends
from ec2_jax.training.metrics import read_metrics
from tests import layouts
from tests.support import read_results, run_here, with_successes

GRID = "--config.methods=ec2,lcil", "--config.counts=2,3", "--config.instructions=text"


@pytest.mark.slow
def test_shards_share_the_work_and_a_failed_cell_is_tried_again(demo, tmp_path, monkeypatch):
    run_here("sweep", tmp_path, "--config.evaluate_every=1", "--dry-run")  # It leaves the directory free.
    first = run_here("sweep", tmp_path, *GRID, "--shard", "0/2")["summary"]
    assert (first["cells"], first["finished"]) == (4, 2) and "success_metaworld_2_text_lcil" not in first
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["0_ec2"]

    fit_head, fitted = sweep.fit_head, []

    def failing_once(config, model, folder, lessons, monitor):
        fitted.append((model.config.method, len(lessons.chosen)))
        if len(fitted) == 1:
            raise UserError("It broke.")
        return fit_head(config, model, folder, lessons, monitor)

    monkeypatch.setattr(sweep, "fit_head", failing_once)
    with pytest.raises(SystemExit, match="1"):
        run_here("sweep", tmp_path, *GRID, "--shard", "1/2")
    assert read_results(tmp_path)["failures"] == {"0_lcil_drawer-open_left_2_text": "It broke."}
    summary = run_here("sweep", tmp_path, *GRID)["summary"]
    assert fitted == [("lcil", 2), ("lcil", 3), ("lcil", 2)]
    assert (summary["finished"], summary["failed"]) == (4, 0)
    (rule,) = read_results(tmp_path)["protocols"]
    assert rule.startswith("MetaWorld: ") and "120" in rule
    assert summary["success_metaworld_2_text_ec2"] == read_results(demo)["summary"]["success_text"]
    wider = run_here("sweep", tmp_path, *GRID, "--config.counts=2,3,4", "--dry-run")["summary"]
    assert (wider["cells"], wider["finished"]) == (6, 4) and len(fitted) == 3
    assert not any((tmp_path / "cells").iterdir()) and (tmp_path / "cells.json").exists()
    cell, stored = next(iter(Cells(tmp_path).finished().items()))
    Cells(tmp_path).add(cell._replace(task="gone"), {"record": stored["record"] | {"task": "gone"}})
    assert run_here("sweep", tmp_path, *GRID, "--dry-run")["summary"] == summary
    with pytest.raises(SystemExit, match="holds another run: adapt was"):
        run_here("sweep", tmp_path, *GRID, "--config.adapt=true")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--shard", "2/2"], "counts from 0"),
        (["--config.seed=3"], "Set seeds"),
        (["--config.counts=2,2"], "twice"),
        (["--config.methods=ec2@huge"], "preset"),
        (["--config.methods=game"], "cannot carry a policy"),
        (["--config.methods=lcil", "--config.instructions=video"], "cannot read video"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_here("sweep", tmp_path, *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("named, release", [({"release": "0.1.0"}, "0.1.0"), ({}, "0.5.0 or earlier")])
def test_another_releases_cells_are_tabled_but_never_added_to(tmp_path, named, release):
    def store(count, **about):
        cell = Cell(0, "ec2", "drawer-open", "left", count, "text")
        record = {"task": cell.task, "horizon": 120, "rule": "any", "success_rate": 0.5}
        content = {"cell": cell._asdict(), "seconds": 1, "record": record, **about}
        files.write_json(tmp_path / f"cells/{grid.name_of(cell)}.json", "results", content)

    run_here("sweep", tmp_path, *GRID, "--dry-run")
    store(2, **named)
    assert run_here("sweep", tmp_path, *GRID, "--dry-run")["summary"]["success_metaworld_2_text_ec2"] == 0.5
    mixture = f"these releases: {release}, {ec2_jax.__version__}"
    with pytest.raises(SystemExit, match=mixture):
        run_here("sweep", tmp_path, *GRID)
    store(3, release=ec2_jax.__version__)
    with pytest.raises(SystemExit, match=mixture):
        run_here("sweep", tmp_path, *GRID, "--dry-run")


def test_a_release_that_differs_only_in_its_last_number_may_add_cells(tmp_path):
    release = ec2_jax.__version__.rpartition(".")[0] + ".99"
    cell = Cell(0, "ec2", "drawer-open", "left", 2, "text")._asdict()
    files.write_json(tmp_path / "cells/one.json", "results", {"cell": cell, "release": release})
    Cells(tmp_path).check_one_release(adding=True)
    files.write_json(tmp_path / "cells/one.json", "results", {"cell": cell, "release": "0.8.1"})
    with pytest.raises(ec2_jax.UserError, match="would mix"):
        Cells(tmp_path).check_one_release(adding=True)


@pytest.mark.slow
def test_one_policy_is_tried_under_right_wrong_and_crossed_instructions(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "pretrain", lambda _, to, **__: shutil.copytree(demo / "model", to / "model"))
    trials, fitted = following.trials, []
    monkeypatch.setattr(following, "trials", lambda *given: fitted.append(given[1:]) or trials(*given))
    options = "tasks=faucet-together", "adapt=true", "instructions=video", "evaluation.horizon=8"
    run_here("sweep", tmp_path, *(f"--config.{each}" for each in options))

    (content,) = Cells(tmp_path).finished().values()
    told = {
        (r["task"], r["trial"]): {each["instruction"] for each in r["episodes"]} for r in content["trials"]
    }
    assert len(told) == 8 and {r["starts_from"] for r in content["trials"]} == {"faucet-open"}
    assert (
        told["faucet-open", "video_crossed"]
        == told["faucet-close", "video_crossed_wrong"]
        == {"run the faucet"}
    )
    ((policy, lessons),) = fitted
    assert not any(
        "run the faucet" in text for each in lessons.chosen for text in each.demonstration.sentences
    )
    assert policy.instruction("open the tap", None) == "open the tap"
    rows = read_metrics(tmp_path / "models/0_ec2_faucet-together_left_2")
    assert rows[-1]["misalignment"] < rows[0]["misalignment"] / 2
    weights = {"game_loss": 0.1, "misalignment": 2, "confusion": 2}
    weights |= {"emergent_completion": 3, "natural_completion": 3}
    assert rows[-1]["loss"] == pytest.approx(sum(w * rows[-1][name] for name, w in weights.items()), rel=1e-4)
    assert "| faucet-together | 2 " in (tmp_path / "tables/following.md").read_text()


@pytest.mark.slow
def test_a_lorel_file_goes_to_the_tables_with_a_baseline_and_a_control(demo, tmp_path, monkeypatch):
    labels = ",Text Description\n" + "".join(f"{index},open drawer {index % 3}\n" for index in range(12))
    data = "--data", layouts.lorel(tmp_path / "lorel", labels, 12)
    score, successes = sweep.score, {("bcz", "text"): 3, ("bcz", "video"): 2, ("proprio", "text"): 1}

    def scored_apart(policy, *arguments):
        count = successes.pop((policy.model.config.method, policy.card.modality))
        return with_successes(score(policy, *arguments), count)

    monkeypatch.setattr(sweep, "score", scored_apart)
    options = "methods=bcz,proprio", "evaluation.horizon=3", "evaluation.episodes=4", "fitting.steps=20"
    summary = run_here("sweep", tmp_path / "run", *data, *(f"--config.{each}" for each in options))["summary"]
    assert summary["finished"] == 3  # The control's policy is the same under both kinds of instruction.
    rates = {"text_bcz": 0.75, "video_bcz": 0.5, "text_proprio": 0.25, "video_proprio": 0.25}
    assert {name: summary[f"success_metaworld_2_{name}"] for name in rates} == rates
    with (tmp_path / "run/tables/table1.csv").open() as file:
        column = {row["Instruction"]: row["BC-Z-loss"] for row in csv.DictReader(file)}
    assert column == {"text": "75.0", "video": "50.0"}
    # Tokens are bytes here, so this says that it was pre-trained on LOReL's sentences and no others.
    vocabulary = ec2_jax.load_model(tmp_path / "run/models/0_bcz/model").method.vocabulary
    assert set(vocabulary) == set(b"open drawer 012")
    assert "BC-Z-loss" in (tmp_path / "run/tables/table1.tex").read_text()
    with pytest.raises(UserError, match="no emergent language"):
        ec2_jax.load_model(tmp_path / "run/models/0_bcz/model").speak(np.zeros((2, 32, 32, 3), np.uint8))


def test_a_variant_shares_the_model_unless_it_changes_pretraining():
    config = SweepConfig(methods=("ec2@r3m_rule", "ec2@mini"), tasks=("hammer",), instructions=("text",))
    ruled, larger = grid.cells_of(config)
    assert [grid.model_name(config, cell) for cell in (ruled, larger)] == ["0_ec2", "0_ec2@mini"]
    assert grid.fit_settings(config, ruled).evaluation.protocol == "r3m"
    assert grid.settings_of(config, "ec2@mini").model == ModelConfig(size="mini")


def made_up_scores():
    rates = {
        Cell(seed, method, task, "left", count, "text"): 0.2 * seed + 0.5 * (task == "b") + lead
        for seed in (0, 1)
        for method, lead in (("ec2", 0.1), ("my_own:Method", 0), ("no_ec", 0), ("ec2@mini", 0.2))
        for task in "ab"
        for count in (5, 10)
    }
    del rates[Cell(1, "no_ec", "b", "left", 10, "text")]
    return group_scores(rates, dict.fromkeys("ab", "suite"), [(0, "left"), (1, "left")])


def test_the_tables_pair_runs_and_withhold_unfinished_means():
    tables = build_tables(made_up_scores(), [], "ec2")
    assert [row[3:] for row in tables["gains"].as_text()[-4:]] == [
        ["EC²", "45.0 (35.0 to 55.0)", ""],
        ["EC² (-EC)", "unfinished", ""],
        ["EC², mini", "55.0 (45.0 to 65.0)", "-10.0 (-10.0 to -10.0)"],
        ["my_own:Method", "35.0 (25.0 to 45.0)", "10.0 (10.0 to 10.0)"],
    ]
    assert tables["table2"].as_text()[1][:4] == ["suite", "5", "45.0 (35.0 to 55.0)", "35.0 (25.0 to 45.0)"]
    written = tables["table1"].as_files()
    assert written["csv"].splitlines()[1] == "suite,5,text,45.0,35.0,55.0,35.0,25.0,45.0"
    assert r"my\_own:Method" in written["tex"]
    assert stratified_interval(np.array([[0.0, 0], [1, 1]])) == (0.5, 0.5)


def test_an_interval_over_few_runs_is_as_wide_as_their_standard_error_asks():
    scores = np.random.default_rng(0).standard_normal((50, 3))
    low, high = stratified_interval(scores)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(scores.var(1, ddof=1).mean() / 150), rel=0.05)


def test_the_figures_follow_demonstrations_and_size():
    trends = build_trends(made_up_scores(), {"ec2@mini": [{"a_b": 0.2}, {"a_b": 0.4}]}, "micro")
    assert [row[2] for row in trends["figure4"].table.rows if row[1] == "EC²"] == ["5", "10"]
    shown = [(row[2], row[3].mean) for row in trends["figure5"].table.rows[:3]]
    assert shown == [("mini", 30), ("micro", 45), ("mini", 55)]
