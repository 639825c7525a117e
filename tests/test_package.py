"""The built wheel, away from the checkout."""

import shutil
import zipfile

import pytest

from tests.support import ROOT, read_results, run_python


@pytest.mark.slow
def test_the_wheel_runs_beside_a_users_own_experiments_package(tmp_path):
    source, site, project = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    run_python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"ec2_jax", "experiments"}
    assert "ec2-jax = ec2_jax.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    (project / "experiments").mkdir(parents=True)
    (project / "experiments/__init__.py").write_text("raise SystemExit('imported the wrong experiments')")
    script = "import ec2_jax.cli as cli; print(cli.__file__); cli.main()"
    arguments = ["prepare", "--config", "prepare:smoke", "--config.corpus.clips_per_task=1"]
    done = run_python("-c", script, *arguments, cwd=project, PYTHONPATH=str(site))
    assert done.stdout.startswith(str(site))
    assert read_results(project / "runs/prepare")["summary"]["episodes"] == 4
