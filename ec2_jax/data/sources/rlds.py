"""RLDS datasets as TFDS stores them, in TFRecord or ArrayRecord shards, read without TensorFlow."""

import contextlib
import functools
import json
import re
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
from ec2_jax.data.sentences import in_turn
from ec2_jax.data.sources import meanings, tfrecords
from ec2_jax.data.sources.base import Source, episode_from, file_within, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.errors import UserError, check_choice
from ec2_jax.storage import files

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_CODE_POINTS = "observation/instruction"  # Language Table's sentences, padded with zeros.
_SENTENCES = [
    ["language_instruction", "language_instruction_2", "language_instruction_3"],
    *([name] for name in ("language_instruction", "natural_language_instruction", "instruction")),
]
# Of Open X-Embodiment's dictionaries, the parts that Octo takes.
_ACTIONS = [
    *(["world_vector", "rotation_delta", last] for last in ("gripper_closedness_action", "open_gripper")),
    ["rel_actions_world"],
    ["xyz_residual[0:3]", "axis_angle_residual[0:3]", "target_close[0:1]"],  # BC-Z's hold ten steps each.
]


class _Entry(NamedTuple):
    shard: Path
    record: int
    offset: int = 0  # In a TFRecord file.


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

        self._format = info.get("fileFormat", "tfrecord")
        check_choice(f"file format in {description}:", self._format, ("tfrecord", "array_record"))
        self.files = [description, file_within(folder, "features.json", "TFDS's layout")]
        shards = self._shards(description, info["name"], splits[name])
        self.files += shards
        self.entries = [entry for shard in shards for entry in self._records(shard)]
        if (counted := sum(map(int, splits[name].get("shardLengths", ())))) != len(self.entries):
            self.notes.append(
                f"{description.name} counts {counted} episodes, but the shards have {len(self)}."
            )

        check_feature_classes(folder)
        episode = tfds.features.FeatureConnector.from_config(str(folder))
        if "steps" not in episode:
            raise UserError(f"{self.files[1]} has no `steps`, so the dataset is not RLDS. Give one that is.")
        self._features = dict(
            sorted(_leaves(episode["steps"].feature), key=lambda pair: natural_order(pair[0]))
        )
        cameras = [key for key, each in self._features.items() if _is_colour(each)]
        texts = [
            key
            for key, each in self._features.items()
            if each.np_dtype in (np.str_, np.object_) or key == _CODE_POINTS
        ]
        numbers = {
            key: _labels(self._features[key])
            for key in sorted(self._features, key=_place_in_action)
            if len(self._features[key].shape) < 3 and key not in texts
        }
        self.keys = choose_keys(
            self.config,
            self.files[1],
            cameras=cameras,
            texts=texts,
            numbers=numbers,
            instruction=_SENTENCES,
            action=_ACTIONS,
            unreadable=[key for key in self._features if key not in (*cameras, *texts, *numbers)],
        )
        self.skip_unread()

    def _shards(self, description: Path, dataset: str, split: dict[str, Any]) -> list[Path]:
        """Those that are there: people take a few shards of a large dataset, and rename or rewrite them."""
        folder, count = description.parent, len(split.get("shardLengths", ()))
        names = [
            split.get("filepathTemplate", _TEMPLATE).format(
                DATASET=dataset,
                SPLIT=split["name"],
                FILEFORMAT=self._format,
                SHARD_X_OF_Y=f"{number:05}-of-{count:05}",
                SHARD_INDEX=f"{number:05}",
                NUM_SHARDS=f"{count:05}",
            )
            for number in range(count)
        ]
        if there := [name for name in names if (folder / name).exists()]:
            self.skipped |= dict.fromkeys(sorted({*names} - {*there}), "the shard is missing")
        else:
            shard = re.compile(rf"[^.].*-{re.escape(split['name'])}\.{self._format}-\d+-of-\d+")
            there = sorted(path.name for path in folder.iterdir() if shard.fullmatch(path.name))
        if not there:
            raise UserError(
                f"{folder} has no shard of the split {split['name']}. Restore them, or set reader.split."
            )
        return [file_within(folder, name, description) for name in there]

    def _records(self, shard: Path) -> list[_Entry]:
        if self._format == "tfrecord":
            return [_Entry(shard, *each) for each in enumerate(tfrecords.offsets(shard))]
        with files.reading(shard), _array_records(shard) as reader:
            return [_Entry(shard, record) for record in range(reader.num_records())]

    def locate(self, entry: _Entry) -> str:
        return f"{entry.shard}, record {entry.record}"

    def read(self, entry: _Entry) -> Episode:
        if self._format == "tfrecord":
            record = tfrecords.read(entry.shard, entry.offset, entry.record)
        else:
            with _array_records(entry.shard) as reader:
                (record,) = reader.read([entry.record])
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


def _is_colour(feature: Any) -> bool:
    return feature.np_dtype == np.uint8 and feature.shape[2:] == (3,)


def _place_in_action(key: str) -> int:
    """A dictionary has no order. The usual one is translation, rotation, gripper."""
    if not key.startswith("action"):
        return 3
    return 2 if meanings.is_gripper(key) else int(bool(re.search("rot|angle|orient|quat|rpy", key)))


def _labels(feature: Any) -> list[str]:
    """Blank but for the last, if a description that fits names it, as in "[6x pose, 1x terminate]"."""
    labels, sentence = unlabelled(feature.shape), re.split(r"\]|\.\s", feature.doc.desc or "")[0]
    counts, last = list(map(int, re.findall(r"(\d+)x", sentence))), re.split(",| and ", sentence)[-1]
    counted = sum(counts) <= len(labels) and re.search(r"(?<!\d)1x", last)
    if len(labels) > 1 and (counted or sentence.startswith(f"{len(labels)}-dimensional")):
        labels[-1] = last.replace("1x", "").strip(" .")
    return labels


def _decode(content: bytes) -> Frame:
    if not simplejpeg.is_jpeg(content):
        return decode_image(content)
    limits.check_frame_size(simplejpeg.decode_jpeg_header(content)[:2], "The camera")
    return simplejpeg.decode_jpeg(content, fastdct=True)  # TensorFlow's choice, and so its very pixels.


def _array_records(shard: Path) -> contextlib.closing[ArrayRecordReader]:
    reader = ArrayRecordReader(str(shard), "readahead_buffer_size:0")
    if not reader.ok():
        raise UserError(f"{shard} is truncated or damaged. Copy it again, or remove it.")
    return contextlib.closing(reader)
