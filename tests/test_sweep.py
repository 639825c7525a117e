import numpy as np
import pytest

from ec2_jax.analysis import tables
from ec2_jax.analysis.statistics import stratified_interval
from ec2_jax.errors import UserError
from ec2_jax.stages import sweep
from tests.support import read_results, run_here

GRID = "--config.methods=ec2,lcil", "--config.counts=2,3", "--config.instructions=text"


def test_shards_share_the_work_and_a_failed_cell_is_tried_again(demo, tmp_path, monkeypatch):
    first = run_here("sweep", tmp_path, *GRID, "--shard", "0/2")["summary"]
    assert (first["cells"], first["finished"]) == (4, 2) and "success_metaworld_2_text_lcil" not in first
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["0_ec2"]

    fit_head, fitted = sweep.fit_head, []

    def failing_once(config, model, folder, lessons):
        fitted.append((model.config.method, len(lessons.chosen)))
        if len(fitted) == 1:
            raise UserError("It broke.")
        return fit_head(config, model, folder, lessons)

    monkeypatch.setattr(sweep, "fit_head", failing_once)
    with pytest.raises(SystemExit, match="1"):
        run_here("sweep", tmp_path, *GRID, "--shard", "1/2")
    assert read_results(tmp_path)["failures"] == {"0_lcil_drawer-open_left_2_text": "It broke."}
    summary = run_here("sweep", tmp_path, *GRID)["summary"]
    assert fitted == [("lcil", 2), ("lcil", 3), ("lcil", 2)]
    assert (summary["finished"], summary["failed"]) == (4, 0)
    assert summary["success_metaworld_2_text_ec2"] == read_results(demo)["summary"]["success_text"]
    with pytest.raises(SystemExit, match="holds another run: seeds was"):
        run_here("sweep", tmp_path, *GRID, "--config.seeds=1")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--shard", "2/2"], "counts from 0"),
        (["--config.seed=3"], "Set seeds"),
        (["--config.counts=2,2"], "twice"),
        (["--config.methods=game"], "cannot carry a policy"),
        (["--config.methods=lcil", "--config.instructions=video"], "cannot read video"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_here("sweep", tmp_path, *arguments)
    assert not list(tmp_path.iterdir())


def test_the_table_pairs_runs_and_withholds_unfinished_means():
    rates = {
        tables.Cell(seed, method, task, "left", 10, "text"): 0.2 * seed + 0.5 * (task == "b") + lead
        for seed in (0, 1)
        for method, lead in (("ours", 0.1), ("theirs", 0), ("late", 0))
        for task in "ab"
    }
    rates[tables.Cell(1, "late", "b", "left", 10, "text")] = None
    scores = tables.group_scores(rates, dict.fromkeys("ab", "suite"))
    rows = [row[3:] for row in tables.success_section(scores, ["ours", "theirs", "late"]).table[1:]]
    assert rows == [
        ("ours", "45.0 (35.0 to 55.0)", ""),
        ("theirs", "35.0 (25.0 to 45.0)", "+10.0 (+10.0 to +10.0)"),
        ("late", "unfinished", ""),
    ]
    assert stratified_interval(np.array([[0.0, 0], [1, 1]])) == (0.5, 0.5)
