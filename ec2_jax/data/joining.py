"""Lines up the action and state columns of datasets that one policy is fitted on."""

import dataclasses

import numpy as np

from ec2_jax.data.episodes import Episode
from ec2_jax.data.rlds import Dataset
from ec2_jax.errors import UserError


class Joiner:
    """Columns go by name, in the first dataset's order. Columns that are only numbered go by position."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = {}
        self._origins: dict[str, Dataset] = {}
        self._cameras: list[str] = []

    def aligned(self, episode: Episode, dataset: Dataset) -> Episode:
        """`episode` is one of `dataset`'s."""
        tables = {name: self._table(name, getattr(episode, name), dataset) for name in ("actions", "proprio")}
        self._cameras = self._cameras or list(episode.other_cameras)
        others = episode.other_cameras
        if set(others) == set(self._cameras):
            others = {camera: others[camera] for camera in self._cameras}
        return dataclasses.replace(
            episode, other_cameras=others, actions=tables["actions"], proprio=tables["proprio"]
        )

    def _table(self, name: str, table: np.ndarray | None, dataset: Dataset) -> np.ndarray | None:
        if table is None or not (own := dataset.columns.get(name)):
            return table
        wanted, origin = self.names.setdefault(name, own), self._origins.setdefault(name, dataset)
        if own == wanted:
            return table
        if sorted(own) != sorted(wanted) or len(set(own)) != table.shape[1]:
            setting = "action" if name == "actions" else "state"
            raise UserError(
                f"The {setting} of {dataset.label} is {', '.join(own)}, but that of {origin.label} is "
                f"{', '.join(wanted)}. Give the same values the same names, or prepare both with "
                f"reader.{setting} naming those that they share."
            )
        return table[:, [own.index(column) for column in wanted]]
