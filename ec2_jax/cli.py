"""The command line: arguments and config in, one clear error out."""

import argparse
import contextlib
import importlib
import logging
import os
import re
import runpy
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ec2_jax import commands, usage
from ec2_jax.config import LcilConfig, flatten, from_dict, to_dict
from ec2_jax.errors import Preempted, UserError, check_setting
from ec2_jax.extras import needing_full_install

# Found by path, never imported: a user's own `experiments` package may shadow ours.
_SHIPPED_CONFIGS = Path(__file__).parent.parent / "experiments" / "configs"
_OVERRIDE = "--config."


class Command(NamedTuple):
    schema: type
    help: str
    spans_hosts: bool = False


COMMANDS = {
    "demo": Command(commands.DemoConfig, "Record simulated data, pre-train, train policies and score them."),
    "prepare": Command(
        commands.PrepareConfig, "Read your dataset, or record one in simulation, to WORKDIR/dataset."
    ),
    "ec_game": Command(commands.GameConfig, "Train only the speaker and listener, without a policy.", True),
    "pretrain": Command(
        commands.PretrainConfig, "Pre-train EC² or a baseline on videos, to WORKDIR/model.", True
    ),
    "few_shot": Command(commands.FewShotConfig, "Train a policy from demonstrations, to WORKDIR/policy."),
    "evaluate": Command(
        commands.EvaluateConfig, "Score a policy in a simulator or a Gymnasium environment.", True
    ),
    "analyze": Command(commands.AnalyzeConfig, "Measure a model's emergent language."),
    "sweep": Command(commands.SweepConfig, "Run a grid of methods, tasks and seeds, and build its tables."),
    "lcil": Command(LcilConfig, "Run L-CIL's driving experiments."),
}
# Settings with a flag of their own.
_OWN_FLAGS = {
    "source": ("--source", "a LeRobot, RLDS, HDF5 or zarr dataset, a Hub id, or a folder of videos"),
    "data": ("--data", "a dataset to use in place of simulated recordings; repeat it for several"),
    "model_path": ("--model", "a pre-trained model's folder or Hub id (required)"),
    "policy_path": ("--policy", "an exported policy's folder or Hub id (required)"),
    "few_shot_path": ("--few-shot", "the workdir of a few_shot run, whose language of motion to show"),
    "trust": ("--trust", "module:Class, a class from outside ec2_jax that the model may import; repeatable"),
    "shard": ("--shard", "I/N: run only the Ith of N parts, from 0"),
    "dry_run": ("--dry-run", "print the cost and rebuild the tables, but run nothing"),
    "say": ("--say", "a sentence for the trained car to drive; the route goes to WORKDIR/route.png"),
}
_HOST_FLAGS: dict[str, dict[str, Any]] = {
    "distributed": {
        "action": "store_const",
        "const": True,
        "help": "join the hosts of a TPU pod or a Slurm job",
    },
    "coordinator": {"metavar": "HOST:PORT", "help": "elsewhere, the address at which host 0 listens"},
    "hosts": {"metavar": "N", "type": int, "help": "how many hosts there are"},
    "host": {"metavar": "I", "type": int, "help": "which this is, from 0"},
}


def main(arguments: Sequence[str] | None = None) -> None:
    options, overrides = parse(sys.argv[1:] if arguments is None else arguments)
    _set_up_process()
    handler = signal.signal(signal.SIGTERM, _preempt)
    try:
        (_serve if options.command == "serve" else _run_stage)(options, overrides)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except Preempted as notice:
        print(f"\nPreempted. {notice} Run the same command to resume.", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except Exception as error:
        if not _spans_hosts(options):
            raise
        print(f"error: {error!r}. If a host has stopped, run the same command to resume.", file=sys.stderr)
        os._exit(1)  # A plain exit would wait for hosts that are not coming.
    finally:
        signal.signal(signal.SIGTERM, handler)


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The flags, and the settings that the arguments change."""
    arguments, overrides = _split_overrides(arguments)
    options = _parser().parse_args(arguments)
    if options.command != "serve":
        overrides |= {key: value for key in _OWN_FLAGS if (value := getattr(options, key, None))}
    return options, overrides


def _serve(options: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if overrides:
        raise UserError("serve has no config. `ec2-jax serve --help` lists its options.")
    with contextlib.suppress(KeyboardInterrupt, Preempted):  # A signal is how a server ends.
        from ec2_jax.stages import serve
        from ec2_jax.storage import cache

        cache.keep_compiled_programs()
        serve.run(options.policy, options.host, options.port, options.key, options.prompt, options.trust)
    print("Stopped.", file=sys.stderr)


def _run_stage(options: argparse.Namespace, overrides: dict[str, Any]) -> None:
    workdir = options.workdir or f"runs/{options.command}"
    config = load_config(options.command, options.config or options.command, overrides)
    _set_up_devices(options)
    with needing_full_install(options.command):
        stage = importlib.import_module(f"ec2_jax.stages.{options.command}")
    results = stage.run(config, workdir)
    for name, value in results["summary"].items():
        print(f"{name}: {value:.3f}" if isinstance(value, float) else f"{name}: {value}")
    for protocol in results.get("protocols", ()):
        print(protocol)
    print(f"Report: {workdir.rstrip('/')}/report.html")
    if results["summary"].get("failed"):
        sys.exit(1)


def _spans_hosts(options: argparse.Namespace) -> bool:
    # `serve` has a --host of another kind.
    return options.command != "serve" and any(getattr(options, key, None) is not None for key in _HOST_FLAGS)


def _set_up_devices(options: argparse.Namespace) -> None:
    # Not at the top: `--help` and a mistyped setting must not wait for JAX.
    from ec2_jax.runtime import hosts, mesh
    from ec2_jax.storage import cache

    cache.keep_compiled_programs()
    if _spans_hosts(options):
        given = options.coordinator, options.hosts, options.host
        if None in given and given != (None,) * 3:
            raise UserError("Give all of --coordinator, --hosts and --host, or --distributed alone.")
        hosts.join(*given)
    elif issubclass(COMMANDS[options.command].schema, commands.PretrainConfig):
        mesh.offer_cores_as_devices()


def load_config(command: str, source: str, overrides: dict[str, Any]) -> Any:
    """`source` is a file or a shipped config's name, with an optional `:PRESET`."""
    merged = _merged_settings(command, source, overrides)
    for key in ("model_path", "policy_path"):
        if key in merged and not merged[key]:
            raise UserError(f"{command} needs {_OWN_FLAGS[key][0]} PATH.")
    if explicit := tuple(key for key in overrides if key.startswith("policy.")):
        merged.explicit = explicit
    return from_dict(COMMANDS[command].schema, merged.to_dict())


def _merged_settings(command: str, source: str, overrides: dict[str, Any]) -> ConfigDict:
    name, preset = (source, "") if ":" not in source or Path(source).is_file() else source.rsplit(":", 1)
    path = _SHIPPED_CONFIGS / f"{name}.py" if name in COMMANDS else Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"There is no config {name!r}. Give a Python file or one of: {', '.join(COMMANDS)}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = ConfigDict(get_config(preset) if preset else get_config())
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path} must define a get_config that returns a ConfigDict, but gave {error!r}."
        ) from None

    merged = ConfigDict(to_dict(COMMANDS[command].schema()), type_safe=False)
    known = flatten(merged.to_dict())
    for key, value in {**flatten(config.to_dict()), **overrides}.items():
        check_setting(command, key, known)
        if isinstance(known[key], tuple) and isinstance(value, str):
            value = list(filter(None, [value] if key in _OWN_FLAGS else _split_list(value)))
        merged.update_from_flattened_dict({key: value})
    return merged


def _split_list(text: str) -> list[str]:
    """`a,b`, or Python's way of writing the same."""
    inner = re.sub(r"^[(\[](.*)[)\]]$", r"\1", text.strip())
    return [item.strip(" '\"") for item in inner.split(",")]


def _split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.key=value` and `--config.key value`."""
    rest, overrides, remaining = [], {}, iter(arguments)
    for argument in remaining:
        if argument.startswith(_OVERRIDE):
            key, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
            overrides[key] = value if equals else next(remaining, "")
        else:
            rest.append(argument)
    return rest, overrides


class _Once(argparse.Action):
    """By default a flag's last value would silently replace the others."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (self.default, values):
            hint = " Join presets with a comma, as in COMMAND:smoke,first_frame." * (self.dest == "config")
            parser.error(f"{option_string} takes one value. Give it once.{hint}")
        setattr(namespace, self.dest, values)


class _CommandParser(argparse.ArgumentParser):
    """Reads a command's shipped config only when its help is asked for."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in (None, "store"):
            self.register("action", name, _Once)

    def format_help(self) -> str:
        name = self.prog.split()[-1]
        if name not in COMMANDS:
            return super().format_help()
        # Not the schema's alone: `demo` starts from a preset.
        values = flatten(_merged_settings(name, name, {}).to_dict())
        defaults = {key: value for key, value in values.items() if key not in (*_OWN_FLAGS, "explicit")}
        return f"{super().format_help()}\n{usage.describe(name, defaults)}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ec2-jax",
        description="Learn robot policies from videos and a few demonstrations. Start with `ec2-jax demo`.",
        epilog="`ec2-jax COMMAND --help` explains its settings. Running a command again resumes it.",
    )
    subparsers = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )
    for name, command in COMMANDS.items():
        keys = flatten(to_dict(command.schema()))
        own = subparsers.add_parser(name, help=command.help, description=command.help, allow_abbrev=False)
        own.add_argument(
            "--config",
            metavar="FILE[:PRESET]",
            help=f"a config file, or a preset: {name}:smoke is a quick trial that downloads nothing, and "
            f"{name}:paper follows the paper",
        )
        own.add_argument("--workdir", metavar="DIR", help=f"where results go (default: runs/{name})")
        for key, (flag, meaning) in _OWN_FLAGS.items():
            if key in keys:
                action = {tuple: "append", bool: "store_true"}.get(type(keys[key]), "store")
                named: Any = {} if action == "store_true" else {"metavar": flag[2:].upper()}
                own.add_argument(flag, action=action, dest=key, help=meaning, **named)
        for key in _HOST_FLAGS if command.spans_hosts else ():
            own.add_argument(f"--{key}", **_HOST_FLAGS[key])
    _add_serve(subparsers)
    return parser


def _add_serve(subparsers: Any) -> None:
    meaning = "Serve a policy to robots, over openpi's WebSocket protocol."
    own = subparsers.add_parser("serve", help=meaning, description=meaning, allow_abbrev=False)
    own.add_argument("--policy", required=True, help=_OWN_FLAGS["policy_path"][1])
    own.add_argument(
        "--port", type=int, default=8000, help="the port; 0 takes a free one (default: %(default)s)"
    )
    own.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on. Beyond loopback, set EC2_JAX_API_KEY too (default: %(default)s)",
    )
    own.add_argument(
        "--key",
        action="append",
        default=[],
        metavar="NAME=KEY",
        help="the client's key for a camera, `state` or `prompt`; the state may join several with commas",
    )
    own.add_argument("--prompt", help="the instruction for clients that send none")
    own.add_argument("--trust", action="append", default=[], help=_OWN_FLAGS["trust"][1])


def _preempt(*_: Any) -> None:
    raise Preempted("Finished work is kept.")


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _set_up_process() -> None:
    # As under `python -m`, so that a user's own speaker is found; last, so that it shadows nothing.
    sys.path.append(str(Path.cwd()))
    log = logging.getLogger("ec2_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    # When a save fails, Orbax logs a traceback for every array. The command's own error says it once.
    for name in ("asyncio", "absl"):
        logging.getLogger(name).addFilter(_has_no_traceback)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
