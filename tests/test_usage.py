"""`--help`."""

import re
import shlex

import pytest

from ec2_jax import cli, usage
from ec2_jax.config import flatten, to_dict


def configured(name, *arguments):
    options, overrides = cli.parse([name, *arguments])
    return cli.load_config(name, options.config or name, overrides)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_explains_real_settings_and_shows_the_defaults_that_a_run_gets(name, capsys):
    needed = {"few_shot": ["--model=m"], "analyze": ["--model=m"], "evaluate": ["--policy=p"]}.get(name, [])
    default = configured(name, *needed)
    meanings = usage.USAGES[name].meanings()
    assert meanings.keys() <= flatten(to_dict(default)).keys()

    with pytest.raises(SystemExit, match="0"):
        cli.main([name, "--help"])
    main, others, example = re.split(
        r"^(?:main settings|other settings|example).*$", capsys.readouterr().out, flags=re.M
    )[1:]
    shown = dict(re.findall(r"^  (\S+) .*?\[default: (\S+)\]", main, re.DOTALL | re.M))
    assert shown.keys() == meanings.keys()
    typed = [f"{key}={value.replace('unset', '')}" for key, value in shown.items()] + others.split()
    # Typed back onto another preset, the defaults shown must restore every value.
    restored = configured(name, *needed, f"--config={name}:smoke", *(f"--config.{each}" for each in typed))
    assert to_dict(restored) | {"explicit": ()} == to_dict(default) | {"explicit": ()}
    assert configured(*shlex.split(example)[1:]) != default


def test_every_meaning_is_shown_by_some_command():
    assert usage.MEANINGS.keys() <= {key for each in usage.USAGES.values() for key in each.meanings()}
