"""Stands in for gcloud. Each worker is a folder, and the file `states` scripts the request's life."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# From the synopses in gcloud's reference.
FLAGS = {
    "queued-resources create": {"node-id", "accelerator-type", "runtime-version", "spot"},
    "queued-resources describe": set(),
    "queued-resources delete": {"force"},
    "tpu-vm describe": set(),
    "tpu-vm ssh": {"worker", "command"},
    "tpu-vm scp": {"worker"},
}
cloud, arguments = Path(os.environ["FAKE_CLOUD"]), sys.argv[1:]
with (cloud / "calls").open("a") as log:
    print(json.dumps(arguments), file=log)
assert arguments[:2] == ["compute", "tpus"]
action = " ".join(arguments[2:4])
flags = dict(each[2:].partition("=")[::2] for each in arguments if each.startswith("--"))
assert flags.keys() <= FLAGS[action] | {"zone", "project", "quiet", "format"}, flags
workers = [cloud / f"worker{number}" for number in ((0, 1) if flags.get("worker") == "all" else (0,))]

if action == "queued-resources create":
    for number in (0, 1):
        (cloud / f"worker{number}").mkdir()
elif action == "queued-resources delete":
    for worker in cloud.glob("worker*"):
        shutil.rmtree(worker)
elif action == "queued-resources describe":
    if not workers[0].exists():
        sys.exit("NOT_FOUND")
    now, *later = (cloud / "states").read_text().split()
    (cloud / "states").write_text(" ".join(later or [now]))
    print(now)
elif action == "tpu-vm describe":
    print(os.environ.get("FAKE_TYPE", "v5litepod-16"))
elif action == "tpu-vm scp":
    for worker in workers:
        shutil.copy(arguments[4], worker / arguments[5].partition(":")[2])
else:
    sys.exit(max(subprocess.run(["bash", "-c", flags["command"]], cwd=each).returncode for each in workers))
