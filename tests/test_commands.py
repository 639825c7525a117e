"""The command line, work directories, the cache and users' own modules."""

import concurrent.futures
import runpy
import shutil
import time

import filelock
import numpy as np
import pytest

import ec2_jax
from ec2_jax import cli
from ec2_jax.cli import COMMANDS
from ec2_jax.config import PolicyConfig, from_dict
from ec2_jax.data.rlds import write_dataset
from ec2_jax.presets import PRESETS, with_preset
from ec2_jax.storage.cache import MAKERS, Maker, cached
from tests.support import ROOT, moving_square, read_results, run_command, run_here, run_python

TINY_CORPUS = ["--config.corpus.tasks=reach", "--config.corpus.clips_per_task=3"]


def test_every_preset_loads_for_every_command_and_each_of_its_keys_is_used():
    known = set()
    for name, command in cli.COMMANDS.items():
        keys = cli.flatten(cli.to_dict(command.schema()))
        known |= keys.keys()
        paths = {key: "somewhere" for key in ("model_path", "policy_path") if key in keys}
        assert len({cli.load_config(name, f"{name}:{preset}", paths) for preset in PRESETS}) > 2
    assert {key for values in PRESETS.values() for key in values} <= known


def test_a_misspelt_key_in_a_preset_is_an_error(monkeypatch):
    monkeypatch.setitem(PRESETS, "mine", {"trainig.steps": 5})
    with pytest.raises(cli.UserError, match=r"'mine'.*no setting 'trainig\.steps'.*: training\.steps"):
        cli.load_config("pretrain", "pretrain:mine", {})


def test_a_config_file_and_overrides(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(size='micro'):\n"
        "    return ConfigDict({'model': {'size': size}, 'seed': 4})\n"
    )
    overrides = {
        "training.learning_rate": "1e-4",
        "corpus.cameras": "('top', 'left')",
        "corpus.tasks": "push",
    }
    config = cli.load_config("ec_game", f"{path}:mini", overrides)
    assert (config.model.size, config.model.method, config.seed) == ("mini", "game", 4)
    assert (config.training.learning_rate, config.corpus.cameras) == (1e-4, ("top", "left"))
    assert config.corpus.tasks == ("push",)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["demo", "--config.training.step=1"], r"no setting 'training\.step'.*training\.steps"),
        (["demo", "--config.training.steps=many"], r"training\.steps.*integer.*'many'"),
        (["demo", "--config.training.learning_rate", "nan"], r"training\.learning_rate"),
        (["demo", "--config.tasks=hamer"], "Unknown task 'hamer'.*hammer"),
        (["demo", "--config.tasks=push,push"], "names push twice"),
        (["demo", "--config.demonstrations.camera=corner"], "Unknown camera 'corner'.*left, right, top"),
        (["demo", "--config.demonstrations.camera="], "Unknown camera ''"),
        (["demo", "--config.tasks=push", "--config.evaluation.engine=mjx"], "mjx engine lacks push"),
        (["demo", "--config", "demo:paper", "--config.tasks=push"], "mjx engine lacks push"),
        (["demo", "--config.demonstrations.count=1"], "needs two"),
        (["demo", "--config.model.method=game"], "cannot carry a policy"),
        (["demo", "--config", "demo:tiny"], "Unknown preset 'tiny'.*smoke"),
        (["demo", "--config", "nowhere.py"], "no config 'nowhere.py'"),
        (["prepare", "--config.tasks=push,kitchen-knob"], "mixes two suites"),
        (["prepare", "--config.reader.fps=5"], "Give --source"),
        (["pretrain", "--config.data_weights=1,2"], "one for each --data"),
        (["few_shot"], "needs --model"),
        (["few_shot", "--model", "nowhere"], "nowhere does not exist"),
        (["evaluate", "--policy", str(ROOT / "launch")], "not an ec2_jax policy"),
        (["ec_game", "--config.model.speaker=nowhere:Speaker"], "Cannot load the speaker"),
        (["ec_game", "--config.model.listener=os:system"], "must be a subclass"),
    ],
)
def test_mistakes_end_in_one_message(arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        cli.main([*arguments, "--workdir", str(tmp_path / "run")])


@pytest.mark.parametrize(
    "arguments",
    [
        ["few_shot", "--config", "few_shot:smoke", "--config", "few_shot:motion_gpt"],
        ["prepare", "--source", "monday", "--source", "tuesday"],
        ["serve", "--policy", "old", "--policy", "new"],
    ],
)
def test_a_second_value_never_silently_replaces_the_first(arguments, capsys):
    with pytest.raises(SystemExit):
        cli.parse(arguments)
    assert f"{arguments[1]} takes one value" in capsys.readouterr().err


def test_help_and_mistakes_load_no_jax_and_show_no_traceback(tmp_path):
    script = "import sys; sys.modules['jax'] = None; from ec2_jax.cli import main; main()"
    assert "training.steps" in run_python("-c", script, "demo", "--help").stdout
    done = run_python("-c", script, "demo", "--config.seed=-1", cwd=tmp_path, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "seed" in done.stderr


def test_another_config_or_command_in_a_work_directory_is_refused(tmp_path):
    results = run_here("prepare", tmp_path, *TINY_CORPUS, "--config.corpus.cameras=top,right")
    assert [episode.camera for episode in ec2_jax.open_dataset(tmp_path / "dataset")] == [
        "top",
        "right",
        "top",
    ]
    assert {"config.json", "metrics.jsonl", "results.json", "report.html"} < {
        p.name for p in tmp_path.iterdir()
    }
    with pytest.raises(SystemExit, match=r"seed was 0, now 1; corpus\.cameras was \('top', 'right'\), now"):
        run_here("prepare", tmp_path, *TINY_CORPUS, "--config.seed=1")
    with pytest.raises(SystemExit, match="command was prepare, now ec_game"):
        run_here("ec_game", tmp_path)
    assert read_results(tmp_path) == results


@pytest.mark.slow
def test_a_recording_is_the_same_for_any_number_of_workers(tmp_path, monkeypatch):
    recordings = []
    for workers in ("1", "2"):
        monkeypatch.setenv("EC2_JAX_CACHE", str(tmp_path / f"cache{workers}"))
        run_here(
            "prepare", tmp_path / workers, "--config.corpus.clips_per_task=2", "--config.workers", workers
        )
        recordings.append(list(ec2_jax.open_dataset(tmp_path / workers / "dataset")))
    assert [(e.id, e.images, e.instructions) for e in recordings[0]] == [
        (e.id, e.images, e.instructions) for e in recordings[1]
    ]


@pytest.mark.parametrize("name", ["results.json", "config.json", "model"])
def test_a_users_own_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SystemExit, match=name):
        run_here("prepare", tmp_path, *TINY_CORPUS)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.slow
def test_a_work_directory_in_use_is_refused(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"):
        done = run_command("prepare", "--workdir", tmp_path, check=False)
    assert "Another run is using" in done.stderr


def test_the_cache_builds_an_entry_once_and_never_keeps_half_of_one():
    builds = []

    def broken(path):
        path.write_text("half")
        raise OSError("No space left on device")

    def build(path):
        builds.append(path)
        time.sleep(0.1)
        path.write_text("whole")

    with pytest.raises(OSError, match="No space"):
        cached("downloads", broken, given="key")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        entries = set(threads.map(lambda _: cached("downloads", build, given="key"), range(4)))
    assert [entry.read_text() for entry in entries] == ["whole"]
    assert len(builds) == 1


def test_a_cache_key_covers_each_inputs_content_and_the_code_that_makes_it(monkeypatch):
    def entry(*inputs):
        return cached("downloads", lambda path, *_: path.touch(), *inputs)

    inputs = [
        (np.zeros(2),),
        (np.ones(2),),
        (PolicyConfig(),),
        (PolicyConfig(chunk=3),),
        ({"a": [np.ones(1)]},),
    ]
    entries = [entry(*each) for each in inputs]
    assert len(set(entries)) == len(inputs) and entry(np.zeros(2)) == entries[0]
    assert all(any((ROOT / "ec2_jax").glob(pattern)) for maker in MAKERS.values() for pattern in maker.code)
    monkeypatch.setitem(MAKERS, "downloads", Maker(("cli.py",)))
    assert entry(np.zeros(2)) not in entries


@pytest.mark.parametrize("command", COMMANDS)
def test_a_shipped_config_shows_the_values_that_the_defaults_have(command):
    schema, preset = COMMANDS[command].schema, "demo" if command == "demo" else "default"
    module = runpy.run_path(str(ROOT / f"experiments/configs/{command}.py"))
    assert from_dict(schema, module["get_config"]().to_dict()) == with_preset(schema(), preset)


@pytest.mark.slow
def test_the_game_learns_mixed_clips_and_names_those_it_cannot_use(tmp_path):
    episodes = [moving_square(i, length=6 + i % 7, shape=(32 + 8 * (i % 2), 32)) for i in range(160)]
    episodes += [moving_square(200, length=1), moving_square(201, instructions=[])]
    write_dataset(tmp_path / "data", episodes)
    results = run_here(
        "ec_game", tmp_path / "run", "--data", tmp_path / "data", "--config.training.steps=600"
    )
    assert results["clips"]["skipped"] == ["square-200"]
    assert results["summary"]["accuracy"] > 5 / results["game"]["clips_per_round"]
    with pytest.raises(SystemExit, match="cannot carry a policy"):
        run_here("few_shot", tmp_path / "fit", "--model", tmp_path / "run/model")

    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert run_here("ec_game", tmp_path / "run", "--data", moved, "--config.training.steps=600") == results
    write_dataset(tmp_path / "data", episodes[:-1])
    with pytest.raises(SystemExit, match="data has changed"):
        run_here("ec_game", tmp_path / "run", "--data", tmp_path / "data", "--config.training.steps=600")


@pytest.mark.slow
def test_a_users_own_speaker_and_listener_learn_and_a_change_to_them_is_noticed(tmp_path):
    module = shutil.copy(ROOT / "examples/own_agents.py", tmp_path / "mine.py")
    agents = ["--config.model.speaker=mine:OneShotSpeaker", "--config.model.listener=mine.BagListener"]
    arguments = ["ec_game", "--config", "ec_game:smoke", "--workdir", "run", *agents]
    run_command(*arguments, cwd=tmp_path)
    assert read_results(tmp_path / "run")["summary"]["accuracy_reversed"] > 0.9
    loading = "ec2_jax.load_model('run/model', trust=['mine:OneShotSpeaker', 'mine.BagListener'])"
    script = f"import ec2_jax; print(list({loading}.variables['params']['speaker']))"
    assert "DenseGeneral" in run_python("-c", script, cwd=tmp_path).stdout

    module.write_text(module.read_text().replace("128", "64"))
    assert "module mine has changed" in run_command(*arguments, cwd=tmp_path, check=False).stderr
