"""The links and code blocks of the README, the manual and the notebooks."""

import ast
import builtins
import configparser
import csv
import functools
import importlib
import inspect
import pkgutil
import re
import shlex
import subprocess
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest
from markdown_it import MarkdownIt

import ec2_jax
from ec2_jax import cli, plugins
from ec2_jax.config import flatten, to_dict
from ec2_jax.data.rlds import write_dataset
from tests.support import ROOT, moving_square, run_here

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CLUSTER = "# Needs a cluster."
# Not ours, so only their shell syntax is checked.
OTHER_PROGRAMS = {
    "cp",
    "mkdir",
    "export",
    "source",
    "hf",
    "jupyter",
    "python3.12",
    "client/bin/pip",
    "for",
    "done",
}
# The names that a page leaves to its reader.
READERS_NAMES = {
    "instructions.md": {"policy"},
    "own-robot.md": {"robot"},
    "tasks.md": {"KitchenTask", "routes"},
}
NOT_INSTALLED = ("openpi_client",)


def each_of(paths):
    return pytest.mark.parametrize("page", paths, ids=lambda path: path.name)


@functools.cache
def tokens(page):
    if page.suffix == ".ipynb":
        cells = nbformat.read(page, 4).cells
        text = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    else:
        text = page.read_text()
    return MarkdownIt().enable("table").parse(text)


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    headings = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline(page)]
    local = [unquote(each).partition("#") for each in filter(None, targets) if "://" not in each]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in local]


@each_of([*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_every_link_reaches_its_file_and_heading(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


@functools.cache
def setting_names():
    return {key for command in cli.COMMANDS.values() for key in flatten(to_dict(command.schema()))}


@each_of(PAGES)
def test_the_settings_that_the_prose_names_exist(page):
    groups = "|".join({key.partition(".")[0] for key in setting_names() if "." in key})
    spans = [token.content for token in inline(page) if token.type == "code_inline"]
    named = {
        key for span in spans for key in re.findall(rf"(?:--config\.|^(?=(?:{groups})\.))([a-z_.]+)", span)
    }
    # These share a setting's prefix: a policy's attributes in Python, and stored files.
    others = r"policy\.(card|task|reset|act|infer)\b.*|.*\.(json|safetensors)"
    assert {key for key in named - setting_names() if not re.fullmatch(others, key)} == set()


def check_our_command(arguments):
    options, overrides = cli.parse(arguments)
    if options.command == "serve":
        assert not overrides
        return
    config = cli.load_config(options.command, options.config or options.command, overrides)
    for name in (*getattr(config, "trust", ()), *getattr(config, "methods", ())):
        if ":" in name:
            pkgutil.resolve_name(name)
    for part, role in (("model", "method"), ("policy", "head")):
        if hasattr(config, part):
            plugins.own_settings(getattr(config, part), role)


def check_shell_line(words, on_a_cluster):
    match words:
        case ["launch/local.sh", "install" | "test" | "quick"]:
            assert f"launch/local.sh {words[1]}" in (ROOT / words[0]).read_text()
        case ["ec2-jax" | "launch/local.sh", *arguments]:
            check_our_command(arguments)
        case ["python", "-m", module, *arguments]:
            source = (ROOT / module.replace(".", "/")).with_suffix(".py").read_text()
            if module.startswith("experiments."):
                check_our_command([module.removeprefix("experiments."), *arguments])
            else:
                flags = [each.partition("=")[0] for each in arguments if each.startswith("--")]
                assert [flag for flag in flags if f'"{flag}"' not in source] == []
        case ["launch/tpu.sh" | "launch/slurm.sh", *arguments]:
            assert on_a_cluster, f"Begin this block with `{CLUSTER}`"
            if arguments[0] == "sweep":
                check_our_command(["sweep", *arguments[arguments.index("--") + 1 :]])
            elif starts := [at for at, word in enumerate(arguments) if word in cli.COMMANDS]:
                check_our_command(arguments[starts[0] :])
        case ["pip", "install", *packages]:
            setup = configparser.ConfigParser()
            setup.read(ROOT / "setup.cfg")
            for extras in re.findall(r"\.\[(.*?)\]", " ".join(packages)):
                assert set(extras.split(",")) <= set(setup["options.extras_require"])
        case [program, *_]:
            assert program in OTHER_PROGRAMS


@each_of(PAGES)
def test_every_shell_command_parses_into_a_valid_config(page):
    for block in blocks(page, "sh"):
        subprocess.run(["bash", "-n"], input=block, text=True, check=True)
        for line in block.replace("\\\n", "").replace("$task", "kitchen-light").splitlines():
            check_shell_line(shlex.split(line, comments=True), block.startswith(CLUSTER))


def python_of(page):
    """A page's blocks follow on from each other. The one in tasks.md is an entry of a dictionary."""
    code = "\n".join(blocks(page, "python"))
    return f"{{{code}}}" if page.name == "tasks.md" else code


def check_python(code, given=()):
    nodes = list(ast.walk(ast.parse(code)))
    known = {*dir(builtins), *given}
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
                known.add(name)
            case ast.Import(names=names):
                known |= {each.asname or each.name.partition(".")[0] for each in names}
                for each in names:
                    importlib.import_module(each.name)
            case ast.ImportFrom(module=module, names=names):
                known |= {each.asname or each.name for each in names}
                for each in () if module.startswith(NOT_INSTALLED) else names:
                    pkgutil.resolve_name(f"{module}.{each.name}")
            case ast.Call(func=ast.Attribute(value=ast.Name(id="ec2_jax"), attr=name)):
                keywords = {each.arg: None for each in node.keywords}
                inspect.signature(getattr(ec2_jax, name)).bind(*node.args, **keywords)
    assert {node.id for node in nodes if isinstance(node, ast.Name)} - known == set()


@each_of(PAGES)
def test_python_blocks_use_names_and_arguments_that_exist(page):
    check_python(python_of(page), READERS_NAMES.get(page.name, ()))


@each_of(PAGES)
def test_no_block_escapes_these_checks(page):
    assert not any(token.type == "code_block" for token in tokens(page))
    assert {token.info for token in tokens(page) if token.type == "fence"} <= {"sh", "python", "csv", "text"}
    for block in blocks(page, "csv"):
        assert len({len(row) for row in csv.reader(block.splitlines())}) == 1


@pytest.mark.parametrize(
    ("check", "mistake", "error"),
    [
        (check_our_command, ["demo", "--config.training.step=1"], ec2_jax.UserError),
        (check_our_command, ["demo", "--config.policy.options=bins=3"], ec2_jax.UserError),
        (check_our_command, ["demo", "--policy", "p"], SystemExit),
        (check_python, "import ec2_jax\nec2_jax.load('p')", AttributeError),
        (check_python, "import ec2_jax\nec2_jax.evaluate(1, 2, episode=3)", TypeError),
        (check_python, "print(policy)", AssertionError),
    ],
)
def test_the_checks_catch_mistakes(check, mistake, error):
    with pytest.raises(error):
        check(mistake)


# own-robot.md is run by test_own_data.py, and tasks.md by test_kitchen.py.
@each_of([PAGES[0], *(ROOT / f"docs/{name}.md" for name in ("demo", "evaluating", "gymnasium", "python"))])
def test_python_blocks_run_on_the_smoke_demo(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/corpus").mkdir(parents=True)
    Path("runs/demo").symlink_to(demo)
    write_dataset(Path("runs/corpus/dataset"), [moving_square(0)])
    evaluate = ec2_jax.evaluate

    def briefly(*arguments, **options):
        return evaluate(*arguments, **options | {"episodes": 1, "horizon": 4, "workers": 1})

    monkeypatch.setattr(ec2_jax, "evaluate", briefly)
    exec(python_of(page), {})


def test_the_example_environments_recordings_are_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (recording,) = [each for each in blocks(ROOT / "docs/extending.md", "python") if "Reach" in each]
    exec(recording.replace("range(50)", "range(2)"), {})
    summary = run_here("prepare", tmp_path / "run", "--source", "reach")["summary"]
    assert (summary["with_actions"], summary["frames"]) == (2, 24)
