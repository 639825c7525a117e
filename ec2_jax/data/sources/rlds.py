"""RLDS datasets as TFDS stores them, in TFRecord or ArrayRecord shards, read without TensorFlow."""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from tensorflow_datasets.proto import tf_example_pb2

from ec2_jax.data import limits
from ec2_jax.data.episodes import Episode, Frame, decode_image
from ec2_jax.data.feature_classes import check_feature_classes
from ec2_jax.data.sources.base import Source, episode_from, file_within, in_turn, side_by_side
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.errors import UserError, check_choice

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_CODE_POINTS = "observation/instruction"  # Language Table's sentences, padded with zeros.
_SENTENCES = [
    ["language_instruction", "language_instruction_2", "language_instruction_3"],
    *([name] for name in ("language_instruction", "natural_language_instruction", "instruction")),
]
# RT-1's and its relatives' dictionary, without the flag that ends an episode.
_ACTIONS = [
    ["world_vector", "rotation_delta", last] for last in ("gripper_closedness_action", "open_gripper")
]
_STATES = [
    [name]
    for name in ("observation/state", "robot_state", "proprio", "joint_position", "effector_translation")
]


class _Entry(NamedTuple):
    shard: Path
    record: int


class Rlds(Source):
    layout = "RLDS"
    entries: list[_Entry]

    def scan(self) -> None:
        # A dataset's folder holds one folder per version. The newest is meant.
        descriptions = [*self.path.glob("dataset_info.json")] or self.path.glob("*/dataset_info.json")
        description = max(descriptions, key=natural_order)
        folder, info = description.parent, json.loads(description.read_bytes())
        splits = {split["name"]: split for split in info["splits"]}
        name = self.config.split or ("train" if "train" in splits else next(iter(splits)))
        check_choice(f"split in {description}:", name, splits)
        self.skipped = {
            f"split {other}": "reader.split chooses one split" for other in splits if other != name
        }

        self._format, lengths = info.get("fileFormat", "tfrecord"), splits[name]["shardLengths"]
        check_choice(f"file format in {description}:", self._format, ("tfrecord", "array_record"))
        self.files, self.entries = [description, file_within(folder, "features.json", "TFDS's layout")], []
        for number, length in enumerate(lengths):
            shard = (
                splits[name]
                .get("filepathTemplate", _TEMPLATE)
                .format(
                    DATASET=info["name"],
                    SPLIT=name,
                    FILEFORMAT=self._format,
                    SHARD_X_OF_Y=f"{number:05}-of-{len(lengths):05}",
                    SHARD_INDEX=f"{number:05}",
                    NUM_SHARDS=f"{len(lengths):05}",
                )
            )
            self.files.append(file_within(folder, shard, description))
            self.entries += [_Entry(self.files[-1], record) for record in range(int(length))]

        check_feature_classes(folder)
        episode = tfds.features.FeatureConnector.from_config(str(folder))
        if "steps" not in episode:
            raise UserError(f"{self.files[1]} has no `steps`, so the dataset is not RLDS. Give one that is.")
        self._features = dict(
            sorted(_leaves(episode["steps"].feature), key=lambda pair: natural_order(pair[0]))
        )
        cameras = [key for key, each in self._features.items() if _is_colour(key, each)]
        texts = [
            key
            for key, each in self._features.items()
            if each.np_dtype in (np.str_, np.object_) or key == _CODE_POINTS
        ]
        self.keys = choose_keys(
            self.config,
            self.files[1],
            cameras=cameras,
            texts=texts,
            numbers=[key for key, each in self._features.items() if len(each.shape) < 3 and key not in texts],
            instruction=_SENTENCES,
            action=[*_ACTIONS, ["action"]],
            state=_STATES,
        )

    def locate(self, entry: _Entry) -> str:
        return f"{entry.shard}, record {entry.record}"

    def read(self, entry: _Entry) -> Episode:
        record = _tfrecord(entry) if self._format == "tfrecord" else _array_record(entry)
        stored = tf_example_pb2.Example.FromString(record).features.feature

        def steps(key: str) -> Any:
            """One value for each step."""
            feature, values = self._features[key], stored[f"steps/{key}"]
            if values.WhichOneof("kind") != "bytes_list":
                flat = values.float_list.value or values.int64_list.value
                return np.array(flat).reshape(-1, *feature.shape)
            if key in self.keys.instruction or isinstance(feature, tfds.features.Image):
                return values.bytes_list.value
            return [feature.decode_example_np(each) for each in values.bytes_list.value]

        def film(key: str) -> Iterator[Frame]:
            return (_decode(each) if isinstance(each, bytes) else each for each in steps(key))

        def words(value: Any) -> str:
            return (value if isinstance(value, bytes) else bytes(value[value > 0].tolist())).decode()

        actions, proprio = (
            side_by_side(list(map(steps, keys))) for keys in (self.keys.action, self.keys.state)
        )
        return episode_from(
            {key: functools.partial(film, key) for key in self.keys.cameras},
            [in_turn(map(words, steps(key))) for key in self.keys.instruction],
            id=f"{entry.shard.name}/{entry.record}",
            fps=None,
            actions=actions,
            proprio=proprio,
        )


def _leaves(feature: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in feature.items():
        if isinstance(child, tfds.features.FeaturesDict):
            yield from _leaves(child, f"{prefix}{name}/")
        elif not isinstance(child, tfds.features.Sequence):
            yield prefix + name, child


def _is_colour(key: str, feature: Any) -> bool:
    return feature.np_dtype == np.uint8 and feature.shape[2:] == (3,) and "depth" not in key


def _decode(content: bytes) -> Frame:
    if not simplejpeg.is_jpeg(content):
        return decode_image(content)
    limits.check_frame_size(simplejpeg.decode_jpeg_header(content)[:2], "The camera")
    return simplejpeg.decode_jpeg(content, fastdct=True)  # TensorFlow's choice, and so its very pixels.


def _tfrecord(entry: _Entry) -> bytes:
    status = entry.shard.stat()
    places = _tfrecord_places(entry.shard, status.st_size, status.st_ctime_ns)
    if entry.record >= len(places):
        raise UserError(f"{entry.shard} is truncated before the end of record {entry.record}. Copy it again.")
    start, length = places[entry.record]
    with entry.shard.open("rb") as file:
        file.seek(start)
        return file.read(length)


@functools.lru_cache(maxsize=8)
def _tfrecord_places(shard: Path, size: int, changed: int) -> list[tuple[int, int]]:
    """Where each whole record's content lies: after its length and a checksum, and before another."""
    places = []
    with shard.open("rb") as file:
        while header := file.read(12):
            start, length = file.tell(), int.from_bytes(header[:8], "little")
            if start + length + 4 > size:
                break
            places.append((start, length))
            file.seek(length + 4, 1)
    return places


def _array_record(entry: _Entry) -> bytes:
    with contextlib.closing(ArrayRecordReader(str(entry.shard), "readahead_buffer_size:0")) as reader:
        return reader.read([entry.record])[0]
