"""Small datasets in users' layouts. Every frame's colour says its episode, its time and its camera."""

import io
import itertools
import json
import struct

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow_datasets as tfds
import zarr
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

from ec2_jax.data.episodes import encode_png
from ec2_jax.data.sources.tfrecords import checksum

SENTENCES = ["pick up the banana", "ouvre le tiroir, s'il te plaît"]


def frames(episode, length=6, camera=0, shape=(64, 64)):
    """The top left quarter is white, so that a flip or a mirror shows."""
    film = np.empty((length, *shape, 3), np.uint8)
    film[..., 0], film[..., 2] = 20 + 30 * (episode % 7), 40 + 50 * camera
    film[..., 1] = (20 + 30 * (np.arange(length) % 7))[:, None, None]
    film[:, : shape[0] // 2, : shape[1] // 2] = 250
    return film


def table(episode, width, length=6):
    return np.random.default_rng([episode, width]).normal(size=(length, width)).astype(np.float32)


def assert_like(found, expected):
    """Within a video codec's error, and far within the step from one frame to the next."""
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean((1, 2)).max() < 5


def write_video(path, film, codec="libx264", fps=30, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            codec, fps, height=film.shape[1], width=film.shape[2], options={"g": "9"}
        )
        for frame in film:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def video_folder(folder, count=2, metadata=None):
    for episode in range(count):
        write_video(folder / f"take{episode}.mp4", frames(episode))
    if metadata is not None:
        (folder / "metadata.csv").write_bytes(metadata if isinstance(metadata, bytes) else metadata.encode())
    return folder


def write_parquet(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def lerobot(folder, version, count=3, kind="video", codec="libx264"):
    """In version 3.0, the front camera is one file and the wrist camera is split over two."""
    cameras = {"observation.images.wrist": 1, "observation.images.front": 0}
    numbers = {"action": 3, "observation.state": 1}
    features = {key: {"dtype": kind, "shape": [64, 64, 3]} for key in cameras}
    features |= {key: {"dtype": "float32", "shape": [width]} for key, width in numbers.items()}
    features["observation.images.depth"] = {
        "dtype": kind,
        "shape": [64, 64, 3],
        "info": {"video.is_depth_map": True},
    }

    def rows(episodes):
        columns = {
            "episode_index": np.repeat(episodes, 6),
            "task_index": np.repeat(episodes, 6) % 2,
            "timestamp": np.tile(np.arange(6, dtype=np.float32) / 30, len(episodes)),
            "action": [row for episode in episodes for row in table(episode, 3)],
            "observation.state": np.concatenate([table(episode, 1)[:, 0] for episode in episodes]),
        }
        for key, camera in cameras.items() if kind == "image" else ():
            columns[key] = [
                {"bytes": encode_png(f), "path": None} for e in episodes for f in frames(e, 6, camera)
            ]
        return columns

    info = {
        "codebase_version": version,
        "fps": 30,
        "features": features,
        "total_episodes": count,
        "chunks_size": 2,
    }
    (folder / "meta").mkdir(parents=True)
    if version == "v2.1":
        name = "chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}"
        info |= {
            "data_path": "data/chunk-{episode_chunk:03d}/{episode_index}.parquet",
            "video_path": f"videos/{name}.mp4",
        }
        for episode in range(count):
            place = {"episode_chunk": episode // 2, "episode_index": episode}
            write_parquet(folder / info["data_path"].format(**place), rows([episode]))
            for key, camera in cameras.items() if kind == "video" else ():
                write_video(
                    folder / info["video_path"].format(video_key=key, **place),
                    frames(episode, 6, camera),
                    codec,
                )
        lines = {
            "episodes": [{"episode_index": episode, "length": 6} for episode in range(count)],
            "tasks": [{"task_index": index, "task": text} for index, text in enumerate(SENTENCES)],
        }
        for name, records in lines.items():
            (folder / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    else:
        name = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.mp4"}
        write_parquet(folder / "data/chunk-000/file-000.parquet", rows(range(count)))
        write_parquet(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": SENTENCES})
        index = {"episode_index": range(count), "length": [6] * count}
        index |= dict.fromkeys(["data/chunk_index", "data/file_index"], [0] * count)
        for key, camera in cameras.items() if kind == "video" else ():
            parts = np.array_split(np.arange(count), 1 + camera)
            for file, part in enumerate(parts):
                film = np.concatenate([frames(episode, 6, camera) for episode in part])
                write_video(folder / f"videos/{key}/chunk-000/file-{file:03}.mp4", film, codec)
            index[f"videos/{key}/chunk_index"] = [0] * count
            index[f"videos/{key}/file_index"] = [file for file, part in enumerate(parts) for _ in part]
            index[f"videos/{key}/from_timestamp"] = np.concatenate(
                [np.cumsum([0.2] * len(p)) - 0.2 for p in parts]
            )
        write_parquet(folder / "meta/episodes/chunk-000/file-000.parquet", index)
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def lorel(folder, labels, count, cameras=1):
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "data.hdf5", "w") as file:
        views = [np.concatenate([frames(e, 6, c) for c in range(cameras)], -1) for e in range(count)]
        file["sim/ims"] = (np.array(views) / 255).astype(np.float32)
        file["sim/actions"] = [table(episode, 5) for episode in range(count)]
    (folder / "labels.csv").write_text(labels)
    return folder


def robomimic(path, count=3, libero=False):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        if libero:
            data.attrs["problem_info"] = json.dumps({"language_instruction": f'"{SENTENCES[0]}"'})
            data.attrs["macros_image_convention"] = "opengl"
        cameras = (
            ["agentview_rgb", "eye_in_hand_rgb"]
            if libero
            else ["agentview_image", "robot0_eye_in_hand_image"]
        )
        state = (
            {"ee_states": 6, "gripper_states": 2}
            if libero
            else {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2}
        )
        for episode in range(count):
            demo = data.create_group(f"demo_{episode}")
            demo["actions"], demo["states"], demo["obs/object"] = (
                table(episode, 7),
                table(episode, 30),
                table(episode, 10),
            )
            for name, width in state.items():
                demo[f"obs/{name}"] = table(episode, width)
            for camera, name in enumerate(cameras):
                demo[f"obs/{name}"] = frames(episode, 6, camera)[:, :: -1 if libero else 1]
        file["mask/valid"] = np.array([b"demo_1"])
    return path


def write_tfrecord(path, records):
    parts = (part for each in records for part in (struct.pack("<Q", len(each)), each))
    path.write_bytes(b"".join(part + checksum(part) for part in parts))


def rlds_of(folder, widths, descriptions=None):
    """One episode with these keys. Each holds its place in `widths`, plus a hundredth for each value."""
    tree, step = {}, {}

    def put(key, feature, value):
        *groups, name = key.split("/")
        described, values = tree, step
        for group in groups:
            described, values = described.setdefault(group, {}), values.setdefault(group, {})
        described[name], values[name] = feature, value

    put("observation/image", tfds.features.Image(shape=(64, 64, 3)), encode_png(frames(0)[0]))
    for place, (key, width) in enumerate(widths.items()):
        feature = tfds.features.Tensor(shape=(width,), dtype=np.float32, doc=(descriptions or {}).get(key))
        put(key, feature, np.float32(place + np.arange(width) / 100))
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(tree)})
    folder.mkdir(exist_ok=True)
    features.save_config(str(folder))
    write_tfrecord(
        folder / "a-train.tfrecord-00000-of-00001", [features.serialize_example({"steps": [step] * 2})]
    )
    info = {"name": "a", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def write_hdf5(path, datasets, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attributes)
    return path


def replay_buffer(path, columns, lengths, zarr_format=2):
    """`columns` gives each key's rows for an episode's number and length. Chunks straddle the episodes."""
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for key, rows in columns.items():
        values = np.concatenate(list(itertools.starmap(rows, enumerate(lengths))))
        group.create_array(f"data/{key}", data=values, chunks=(4, *values.shape[1:]))
    group.create_array("meta/episode_ends", data=np.cumsum(lengths))
    return path


def rlds(folder, file_format, style="bridge"):
    """Three episodes in two shards, described and serialised by TFDS itself."""

    def vector(width, dtype=np.float32, **options):
        return tfds.features.Tensor(shape=(width,), dtype=dtype, **options)

    observation = {
        "image": tfds.features.Image(shape=(64, 64, 3), encoding_format="jpeg"),
        "hand_image": tfds.features.Image(shape=(64, 64, 3), encoding_format="png"),
        "state": vector(2, np.float64, encoding="zlib") if style == "table" else vector(2),
    }
    step = {"observation": observation, "action": vector(7)}
    if style == "rt1":
        observation["natural_language_instruction"] = np.str_
        widths = {"world_vector": 3, "rotation_delta": 3, "gripper_closedness_action": 1}
        step["action"] = {name: vector(width) for name, width in widths.items()} | {
            "terminate_episode": vector(3, np.int32)
        }
    elif style == "table":
        observation["instruction"] = vector(64, np.int32)
    else:
        step["language_instruction"] = tfds.features.Text()
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})

    def one_step(episode, time):
        jpeg, action, text = io.BytesIO(), table(episode, 7)[time], SENTENCES[episode % 2]
        Image.fromarray(frames(episode)[time]).save(jpeg, "jpeg", quality=95)
        seen = {"image": jpeg.getvalue(), "hand_image": encode_png(frames(episode, 6, 1)[time])}
        seen["state"] = table(episode, 2)[time].astype(observation["state"].np_dtype)
        values = {"observation": seen, "action": action}
        if style == "rt1":
            seen["natural_language_instruction"] = text
            values["action"] = dict(zip(widths, np.split(action, [3, 6]), strict=True)) | {
                "terminate_episode": np.int32([0, 1, 0])
            }
        elif style == "table":
            seen["instruction"] = np.int32(list(text.encode().ljust(64, b"\0")))
        else:
            values["language_instruction"] = text
        return values

    version = folder / "1.0.0"
    version.mkdir(parents=True)
    features.save_config(str(version))
    for number, episodes in enumerate([[0, 1], [2]]):
        records = [
            features.serialize_example({"steps": [one_step(e, time) for time in range(6)]}) for e in episodes
        ]
        shard = version / f"robot-train.{file_format}-{number:05}-of-00002"
        if file_format == "tfrecord":
            write_tfrecord(shard, records)
        else:
            writer = ArrayRecordWriter(str(shard), "group_size:1")
            for record in records:
                writer.write(record)
            writer.close()
    splits = [{"name": "train", "shardLengths": ["2", "1"]}]
    (version / "dataset_info.json").write_text(
        json.dumps({"name": "robot", "fileFormat": file_format, "splits": splits})
    )
    return folder
