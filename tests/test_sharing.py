"""Policies by Hub id, against a stand-in for the Hub on loopback; their README; and the light install."""

import dataclasses
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

import huggingface_hub.constants
import numpy as np
import pytest
from markdown_it import MarkdownIt

import ec2_jax
from ec2_jax import UserError
from ec2_jax.data import hub
from ec2_jax.evaluation.scoring import MismatchWarning
from ec2_jax.policy.export import export_policy, import_policy
from tests.support import ROOT, run_here, run_python

STORED = ROOT / "tests/data"
OBSERVATION = np.zeros((32, 32, 3), np.uint8), [0, 0.6, 0.2, 1]
OLD, NEW = "a" * 40, "b" * 40


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


class StandIn(http.server.BaseHTTPRequestHandler):
    """The three routes that a download uses."""

    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        self.server.asked.append(path)
        name, route, revision, file = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+))?(?:/(.+))?", path
        ).groups()
        commit = {"main": NEW, None: NEW, "v1": OLD}.get(revision, revision)
        if (files := self.server.commits.get((name, commit))) is None:
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if route == "resolve":
            tag = f'"{hashlib.sha1(files[file]).hexdigest()}"'
            return self.reply(200, files[file], {"X-Repo-Commit": commit, "ETag": tag})
        tree = [
            {"type": "file", "path": each, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
            for each, body in files.items()
        ]
        info = {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in files]}
        return self.reply(200, json.dumps(tree if route == "tree" else info).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        export_policy(import_policy(STORED / "version3/policy"), tmp_path / "exported")
        server.asked, server.commits = [], {}
        server.commits["lab/cup", OLD] = contents(STORED / "version1/policy")
        server.commits["lab/cup", NEW] = contents(tmp_path / "exported") | {"own.py": b"raise SystemExit"}
        server.commits["lab/model", NEW] = contents(tmp_path / "exported/model")
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(hub, "_commits", {})
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_id_gives_its_revisions_policy_and_no_code(stand_in):
    assert ec2_jax.load_policy("lab/cup").card == ec2_jax.load_policy(STORED / "version3/policy").card
    chunks = []
    for name in ("lab/cup@v1", f"lab/cup@{OLD}", STORED / "version1/policy"):
        policy = ec2_jax.load_policy(name)
        policy.begin(next(iter(policy.batched.instructions.values()))[0])
        chunks.append(policy.infer(*OBSERVATION).tolist())
    assert chunks[0] == chunks[1] == chunks[2]
    assert ec2_jax.load_model("lab/model").config.method == "ec2"
    assert not [path for path in stand_in.asked if path.endswith(".py")]


@pytest.mark.slow
def test_a_command_takes_an_id(stand_in, tmp_path):
    options = "--policy=lab/cup", "--config.tasks=coffee-button", "--config.evaluation.perturbation=jpeg"
    with pytest.warns(MismatchWarning):
        results = run_here("evaluate", tmp_path / "run", *options)
    assert results["evaluations"][0]["perturbation"] == "jpeg"
    assert "Perturbation: jpeg." in (tmp_path / "run/report.html").read_text()


def test_a_downloaded_policy_opens_offline(stand_in, monkeypatch):
    card = ec2_jax.load_policy("lab/cup").card
    monkeypatch.setattr(hub, "_commits", {})
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert ec2_jax.load_policy("lab/cup").card == card


def test_a_hub_policy_needs_trust_and_whole_weights(stand_in):
    own = stand_in.commits["lab/cup", NEW]
    manifest = json.loads(own["model/model.json"])
    manifest["model"]["method"] = "own:Own"
    stand_in.commits["lab/code", NEW] = own | {"model/model.json": json.dumps(manifest).encode()}
    stand_in.commits["lab/cut", NEW] = own | {"head.safetensors": own["head.safetensors"][:-4] + b"oops"}
    for name, expected in (
        ("lab/code", "--trust own:Own"),
        ("lab/cut", "checksum"),
        ("lab/model", "has no policy.json"),
        ("lab/absent", "did not give a policy"),
    ):
        with pytest.raises(UserError, match=expected):
            ec2_jax.load_policy(name)


def test_a_mistyped_path_is_not_sent_to_the_hub(stand_in, tmp_path):
    (tmp_path / "lab").mkdir()
    with pytest.raises(UserError, match="Check the path of the policy"):
        ec2_jax.load_policy("lab/cup")
    assert not stand_in.asked


def test_the_readme_is_a_model_card_in_which_names_stay_text(tmp_path):
    names = ["![x](http://a.b/c) <b>bold</b> | *cell*\n# head", "1. `code` www.a.b", "- item"]
    policy = import_policy(STORED / "version3/policy")
    card = dataclasses.replace(policy.card, camera=names[0])
    export_policy(
        dataclasses.replace(policy, card=card, instructions=dict.fromkeys(names, ())), tmp_path / "p"
    )
    page = huggingface_hub.ModelCard.load(tmp_path / "p/README.md")
    assert page.data.pipeline_tag == "robotics" and "Send 80 actions a second" in page.text
    shown = MarkdownIt().enable("table").render(page.text)
    plain = "![x](http://a.b/c) &lt;b&gt;bold&lt;/b&gt; | *cell* # head"
    assert f"<td>{plain}</td>" in shown
    assert f"<li>{plain}</li>\n<li>1. `code` www.a.b</li>\n<li>- item</li>" in shown


def test_a_demos_readme_has_its_scores_and_ranges_and_no_path(demo):
    page = (next(demo.glob("**/policies/faucet")) / "README.md").read_text()
    assert "| Success on faucet-close." in page and "| action 3 |" in page and str(demo.parent) not in page


LIGHT = """
import configparser, importlib.metadata as metadata, pkgutil, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name as canonical

setup = configparser.ConfigParser()
setup.read(sys.argv[1] + "/setup.cfg")
light, waiting = set(), [(Requirement(line), "") for line in setup["options"]["install_requires"].split()]
while waiting:
    need, within = waiting.pop()
    if need.marker is None or need.marker.evaluate({"extra": within}):
        for extra in {"", *need.extras} - {extra for name, extra in light if name == canonical(need.name)}:
            light.add((canonical(need.name), extra))
            waiting += [(Requirement(each), extra) for each in metadata.requires(need.name) or ()]
for module, owners in metadata.packages_distributions().items():
    if module not in ("ec2_jax", *sys.modules) and not any((canonical(each), "") in light for each in owners):
        sys.modules[module] = None
assert sys.modules["mujoco"] is sys.modules["h5py"] is sys.modules["matplotlib"] is None

import gymnasium, numpy as np, ec2_jax, ec2_jax.stages.serve
from ec2_jax import cli, plugins

for role in plugins._ROLES.values():
    for path in role.built_in.values():
        pkgutil.resolve_name(f"ec2_jax.{path}")
policy = ec2_jax.load_policy(sys.argv[1] + "/tests/data/version3/policy")
policy.reset(text="press the button")
assert policy.infer(np.zeros((32, 32, 3), np.uint8), [0, 0.6, 0.2, 1]).shape == (8, 4)
for work in (
    *(lambda name=name: cli.main([name]) for name in ("demo", "prepare", "pretrain", "sweep", "lcil")),
    lambda: ec2_jax.open_dataset("data"),
    lambda: ec2_jax.evaluate(policy, "reach"),
    lambda: gymnasium.make("ec2_jax/reach"),
):
    try:
        work()
    except (SystemExit, ec2_jax.UserError) as error:
        print(error)
"""


@pytest.mark.slow
def test_the_light_install_runs_a_policy_and_names_the_extra_for_the_rest(tmp_path):
    lines = run_python("-c", LIGHT, ROOT, cwd=tmp_path).stdout.splitlines()
    assert ["pip install '.[full]'" in line for line in lines] == [True] * 8, lines
    assert not list(tmp_path.iterdir())
