"""A sweep's finished cells. Each is first a file of its own, and a run ends by packing them into one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from ec2_jax import __version__
from ec2_jax.errors import UserError
from ec2_jax.storage import files
from ec2_jax.sweeps.grid import name_of
from ec2_jax.sweeps.scores import Cell

Contents = dict[Cell, dict[str, Any]]


class Cells:
    def __init__(self, folder: Path) -> None:
        self._folder, self._packed = folder, folder / "cells.json"
        self.lock = filelock.FileLock(folder / ".results.lock")  # Shards share the folder.

    def finished(self) -> Contents:
        with self.lock:
            packed = files.read_json(self._packed, "results")["cells"] if self._packed.exists() else []
            loose = [files.read_json(path, "results") for path in self._loose()]
        contents = {Cell(**content["cell"]): content for content in (*packed, *loose)}
        return {cell: contents[cell] for cell in sorted(contents)}

    def add(self, cell: Cell, content: Mapping[str, Any]) -> None:
        about = {"cell": cell._asdict(), "release": __version__}
        with self.lock:
            files.write_json(
                self._folder / "cells" / f"{name_of(cell)}.json", "results", {**about, **content}
            )

    def pack(self) -> None:
        with self.lock:
            if loose := self._loose():
                files.write_json_rows(self._packed, "results", "cells", self.finished().values())
            for path in loose:
                path.unlink()

    def check_one_release(self, adding: bool) -> None:
        """Recipes and simulators change between releases, so one table must not mix their cells.

        Releases that differ only in their last number give the same results.
        """
        releases = {content.get("release", "0.5.0 or earlier") for content in self.finished().values()}
        releases |= {__version__} if adding else set()
        if len({release.rpartition(".")[0] for release in releases}) > 1:
            raise UserError(
                f"{self._folder} would mix cells from these releases: {', '.join(sorted(releases))}. Finish "
                "it with the release that began it, or choose another --workdir."
            )

    def _loose(self) -> list[Path]:
        return list(self._folder.glob("cells/[!.]*.json"))
