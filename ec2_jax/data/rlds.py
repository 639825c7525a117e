"""Our datasets on disk: RLDS-shaped TFDS, as ArrayRecord, without TensorFlow."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from tensorflow_datasets.core.example_parser import ExampleParserNp
from tensorflow_datasets.proto import tf_example_pb2

from ec2_jax.data.episodes import Episode
from ec2_jax.data.feature_classes import check_feature_classes
from ec2_jax.data.sources.base import Episodes
from ec2_jax.errors import UserError
from ec2_jax.storage import files

_NAME = "episodes"
_SPLIT = "train"
_SHARD = f"{_NAME}-{_SPLIT}.array_record"
# A shard ends at either of these, so an interruption loses little.
SHARD_EPISODES = 256
_SHARD_BYTES = 2**26
_TABLES = {"actions": "action", "proprio": "observation/state"}
_DETAILS = ("fps", "instructions", "task", "camera", "simulator", "native_shapes")


def write_dataset(folder: Path, episodes: Iterable[Episode]) -> None:
    """Streams episodes that have PNGs into a new folder."""
    episodes = iter(episodes)
    if (first := next(episodes, None)) is None:
        raise UserError("There are no episodes to write.")
    folder.mkdir()
    writer = DatasetWriter(folder, first)
    writer.write(itertools.starmap(writer.serialise, enumerate(itertools.chain([first], episodes))))


class DatasetWriter:
    """Adds to the whole shards that `folder` has. `like` sets the cameras, and the widths of the tables."""

    def __init__(self, folder: Path, like: Episode) -> None:
        self._folder, self._like = folder, like
        self._lengths = []
        for shard in self._shards():
            with contextlib.closing(ArrayRecordReader(str(shard))) as reader:
                self._lengths.append(reader.num_records())

    @property
    def written(self) -> int:
        return sum(self._lengths)

    def serialise(self, index: int, episode: Episode) -> bytes:
        """Straight to the protocol buffer: TFDS's own way costs more per step than encoding a small frame."""
        example, length = tf_example_pb2.Example(), len(episode)
        feature = example.features.feature
        details = {name: getattr(episode, name) for name in _DETAILS} | {
            "cameras": episode.cameras,
            "absent": [],
        }
        if len(episode.cameras) != len(self._like.cameras):
            raise UserError(
                f"Episode {episode.id} has other cameras than {self._like.id}. Prepare them apart."
            )
        for number, film in enumerate(episode.films.values()):
            feature[f"steps/observation/{_image_key(number)}"].bytes_list.value.extend(film)
        for name, key in _TABLES.items():
            table, model = getattr(episode, name), getattr(self._like, name)
            if table is not None and (model is None or table.shape[1] != model.shape[1]):
                raise UserError(
                    f"Episode {episode.id} has {name} of width {table.shape[1]}, unlike {self._like.id}. "
                    "Prepare each robot's episodes apart."
                )
            if model is not None:  # TFDS wants every key in every episode, so a missing table is zeros.
                details["absent"] += [name] * (table is None)
                values = np.zeros((length, model.shape[1])) if table is None else table
                feature[f"steps/{key}"].float_list.value.extend(values.ravel().tolist())
        sentence = next(iter(episode.instructions), "").encode()
        feature["steps/language_instruction"].bytes_list.value.extend([sentence] * length)
        feature["steps/is_first"].int64_list.value.extend([1] + [0] * (length - 1))
        feature["steps/is_last"].int64_list.value.extend([0] * (length - 1) + [1])
        feature["episode_metadata/index"].int64_list.value.append(index)
        feature["episode_metadata/id"].bytes_list.value.append(episode.id.encode())
        feature["episode_metadata/details"].bytes_list.value.append(json.dumps(details).encode())
        return example.SerializeToString(deterministic=True)

    def write(self, records: Iterable[bytes], columns: Mapping[str, list[str]] | None = None) -> None:
        """Appends the rest of the episodes, and only then describes the folder as a dataset."""
        records = iter(records)
        for first in records:
            with (
                files.atomically(self._folder / f"{_SHARD}-{len(self._lengths):05}") as partial,
                _shard_writer(partial) as write,
            ):
                count = size = 0
                for record in itertools.chain([first], records):
                    write(record)
                    count, size = count + 1, size + len(record)
                    if count == SHARD_EPISODES or size >= _SHARD_BYTES:
                        break
            self._lengths.append(count)

        for number, path in enumerate(self._shards()):
            path.rename(self._folder / f"{_SHARD}-{number:05}-of-{len(self._lengths):05}")
        version = tfds.core.Version(f"{files.FORMAT_VERSIONS['dataset']}.0.0")
        identity = tfds.core.DatasetIdentity(_NAME, version, str(self._folder), module_name="ec2_jax")
        info = tfds.core.DatasetInfo(builder=identity, features=_features(self._like))
        info.set_file_format("array_record")
        size = sum(path.stat().st_size for path in self._shards())
        info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo(_SPLIT, self._lengths, size)]))
        info.write_to_directory(self._folder)
        names = {"columns": columns} if columns else {}
        files.write_manifest(self._folder, "dataset", {"episodes": self.written, **names})

    def _shards(self) -> list[Path]:
        return sorted(self._folder.glob(f"{_SHARD}-*"))


@contextlib.contextmanager
def _shard_writer(path: Path) -> Iterator[Callable[[bytes], None]]:
    named = files.writing(path)  # As a decorator, so that a reader's errors are not blamed on the disk.
    shard = named(ArrayRecordWriter)(str(path), "group_size:1,uncompressed")
    try:
        yield named(shard.write)
    finally:
        named(shard.close)()


def _image_key(number: int) -> str:
    return f"image_{number}" if number else "image"


def _features(episode: Episode) -> Any:
    def vector(values: np.ndarray) -> Any:
        return tfds.features.Tensor(shape=values.shape[1:], dtype=np.float32)

    text = tfds.features.Text
    observation = {
        _image_key(number): tfds.features.Image(shape=(None, None, 3), encoding_format="png")
        for number in range(len(episode.cameras))
    }
    if episode.proprio is not None:
        observation["state"] = vector(episode.proprio)
    step = {"observation": observation, "language_instruction": text()}
    step |= {"is_first": np.bool_, "is_last": np.bool_}
    if episode.actions is not None:
        step["action"] = vector(episode.actions)
    metadata = {"index": np.int64, "id": text(), "details": text()}
    return tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step), "episode_metadata": metadata})


class Dataset(Episodes):
    def __init__(self, path: Path, label: str = "") -> None:
        self.path, self.label = path, label or str(path)
        manifest = files.read_manifest(path, "dataset")
        self._length: int = manifest["episodes"]
        self.columns = manifest.get("columns", {})
        with files.reading(path):
            check_feature_classes(path)
            builder = tfds.builder_from_directory(path)
            # Raw records leave the images encoded until someone wants the frames.
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            self._records = builder.as_data_source(split=_SPLIT, deserialize_method=raw)
            self._parser = ExampleParserNp(builder.info.features.get_serialized_info())

    def __len__(self) -> int:
        return self._length

    def digest(self) -> str:
        return files.digest_folder(self.path)

    def _episode(self, index: int) -> Episode:
        with files.reading(f"episode {index} of {self.path}"):
            example: Any = self._parser.parse_example(self._records[index])
        steps, metadata = example["steps"], example["episode_metadata"]
        details = json.loads(metadata["details"])
        cameras = details.pop("cameras", [details["camera"]])
        main, *others = (list(steps["observation"][_image_key(number)]) for number in range(len(cameras)))
        tables: dict[str, Any] = {
            "actions": steps.get("action"),
            "proprio": steps["observation"].get("state"),
        }
        tables |= dict.fromkeys(details.pop("absent", ()))
        return Episode(
            id=metadata["id"].decode(),
            images=main,
            other_cameras=dict(zip(cameras[1:], others, strict=True)),
            **tables,
            **details,
        )
