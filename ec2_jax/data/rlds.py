"""Our datasets on disk: RLDS-shaped TFDS, as ArrayRecord, without TensorFlow."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.example_parser import ExampleParserNp

from ec2_jax import files
from ec2_jax.data.episodes import Episode
from ec2_jax.errors import UserError

_NAME = "episodes"
_SPLIT = "train"


def write_dataset(folder: Path, episodes: Iterable[Episode]) -> None:
    """Streams episodes into a new folder. One shard keeps them in source order."""
    folder.mkdir()
    shard = folder / f"{_NAME}-{_SPLIT}.array_record-00000-of-00001"
    writer = ArrayRecordWriter(str(shard), "group_size:1,uncompressed")
    features, count = None, 0
    try:
        for episode in episodes:
            features = features or _features(episode)
            writer.write(features.serialize_example(_example(episode, count)))
            count += 1
    finally:
        writer.close()
    if features is None:
        raise UserError("There are no episodes to write.")

    version = tfds.core.Version(f"{files.FORMAT_VERSIONS['dataset']}.0.0")
    identity = tfds.core.DatasetIdentity(_NAME, version, str(folder), module_name="ec2_jax")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    info.set_file_format("array_record")
    info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo(_SPLIT, [count], shard.stat().st_size)]))
    info.write_to_directory(folder)
    files.write_manifest(folder, "dataset", {"episodes": count})


def _features(episode: Episode) -> Any:
    def vector(values: np.ndarray) -> Any:
        return tfds.features.Tensor(shape=values.shape[1:], dtype=np.float32)

    text = tfds.features.Text
    observation = {"image": tfds.features.Image(shape=(None, None, 3), encoding_format="png")}
    if episode.proprio is not None:
        observation["state"] = vector(episode.proprio)
    step = {"observation": observation, "language_instruction": text()}
    step |= {"is_first": np.bool_, "is_last": np.bool_}
    if episode.actions is not None:
        step["action"] = vector(episode.actions)
    metadata = {"index": np.int64, "id": text(), "details": text()}
    return tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step), "episode_metadata": metadata})


def _example(episode: Episode, index: int) -> dict[str, Any]:
    def step(time: int) -> dict[str, Any]:
        values: dict[str, Any] = {
            "observation": {"image": episode.images[time]},
            "language_instruction": next(iter(episode.instructions), ""),
            "is_first": time == 0,
            "is_last": time == len(episode) - 1,
        }
        if episode.proprio is not None:
            values["observation"]["state"] = episode.proprio[time].astype(np.float32)
        if episode.actions is not None:
            values["action"] = episode.actions[time].astype(np.float32)
        return values

    names = ("fps", "instructions", "task", "camera", "simulator")
    details = json.dumps({name: getattr(episode, name) for name in names})
    return {
        "steps": [step(time) for time in range(len(episode))],
        "episode_metadata": {"index": index, "id": episode.id, "details": details},
    }


class Dataset(Sequence[Episode]):
    """Episodes in source order, each read when asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._length: int = files.read_manifest(path, "dataset")["episodes"]
        with files.reading(path):
            builder = tfds.builder_from_directory(path)
            # Raw records leave the images encoded until someone wants the frames.
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            self._records = builder.as_data_source(split=_SPLIT, deserialize_method=raw)
            self._parser = ExampleParserNp(builder.info.features.get_serialized_info())

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        chosen = range(self._length)[index]
        return [self._read(i) for i in chosen] if isinstance(chosen, range) else self._read(chosen)

    def _read(self, index: int) -> Episode:
        with files.reading(f"episode {index} of {self.path}"):
            example: Any = self._parser.parse_example(self._records[index])
        steps, metadata = example["steps"], example["episode_metadata"]
        return Episode(
            id=metadata["id"].decode(),
            images=list(steps["observation"]["image"]),
            actions=steps.get("action"),
            proprio=steps["observation"].get("state"),
            **json.loads(metadata["details"]),
        )


def open_dataset(path: files.PathLike) -> Dataset:
    """Opens the `dataset` folder that `prepare` wrote."""
    return Dataset(Path(path).expanduser().absolute())
