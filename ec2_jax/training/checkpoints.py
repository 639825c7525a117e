"""Orbax checkpoints of a run's state and of its place in the data and the metrics."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from ec2_jax.errors import UserError
from ec2_jax.runtime import hosts
from ec2_jax.storage import files

_VERSION = 1
_CHECKSUMS = "checksums.json"  # In a step's folder. Releases up to 0.5.0 stored none.


@dataclasses.dataclass(frozen=True)
class Position:
    batches: int = 0  # Batch `n` depends only on the seed and `n`, so this is the data position.
    metrics_bytes: int = 0


class Checkpoints:
    """Keeps the newest one. It restores onto any number of devices."""

    def __init__(self, folder: Path, unshared: bool = False) -> None:
        """Each host writes its part. If their folders are `unshared`, each writes the whole."""
        self._folder, self._alone = folder.absolute(), unshared and hosts.count() > 1
        self._folder.mkdir(exist_ok=True)
        own = hosts.index()
        alone = {"primary_host": own, "active_processes": {own}, "barrier_sync_key_prefix": f"host{own}"}
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(**alone if self._alone else {}),
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, state: Any, position: Position) -> None:
        record = {"version": _VERSION, **dataclasses.asdict(position)}
        state = hosts.whole(state) if self._alone else state
        items = ocp.args.Composite(state=ocp.args.StandardSave(state), position=ocp.args.JsonSave(record))
        with files.writing(self._folder):
            saved = self._manager.save(position.batches, args=items, force=True)
        if not saved:
            raise RuntimeError(f"Orbax did not save step {position.batches} in {self._folder}.")
        if self._alone or hosts.is_leader():
            step = self._folder / str(position.batches)
            paths = filter(Path.is_file, step.glob("*/**/*"))  # Those of the two items.
            files.write_text(step / _CHECKSUMS, json.dumps(files.checksums(step, paths)))

    def restore(self, state: Any) -> tuple[Any, Position]:
        """The newest checkpoint, placed like `state`; or `state` itself if there is none."""
        step = self._manager.latest_step()
        if step is None:
            return state, Position()
        target = hosts.whole(state) if self._alone else jax.tree.map(ocp.utils.to_shape_dtype_struct, state)
        items = ocp.args.Composite(state=ocp.args.StandardRestore(target), position=ocp.args.JsonRestore())
        folder = self._folder / str(step)
        remedy = f"Restore {folder} from a copy, or delete it to train again from the first step."
        try:
            if (folder / _CHECKSUMS).exists():
                for name, expected in json.loads((folder / _CHECKSUMS).read_bytes()).items():
                    files.check_checksum(folder / name, expected, remedy)
            restored = self._manager.restore(step, args=items)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"Cannot read the checkpoint: {files.brief(error)}. {remedy}") from error
        record = dict(restored["position"])
        if (version := record.pop("version")) != _VERSION:
            raise UserError(f"{self._folder} has format version {version}. Upgrade ec2_jax to read it.")
        return jax.device_put(restored["state"], jax.tree.map(lambda leaf: leaf.sharding, state)), Position(
            **record
        )

    def close(self) -> None:
        self._manager.close()
