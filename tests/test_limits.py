"""Oversized input is refused before it takes memory or time."""

import json
import struct
import sys
import zlib

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ec2_jax.data import limits
from tests.layouts import lerobot, video_folder
from tests.support import run_python

# Decoding the image alone would take 300 MB, and the Parquet files stand for 10 GB and 200 MB.
CAPPED = """
import json, pathlib, re, resource, sys, time
import pyarrow
from ec2_jax import UserError, open_dataset
from ec2_jax.data import converting

def read(folder):
    for episode in open_dataset(folder):
        converting.encoded(episode, 32)

def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) // 1024

root = pathlib.Path(sys.argv[1])
read(root / "sound")  # Loads the libraries and starts their threads.
resource.setrlimit(resource.RLIMIT_DATA, [(megabytes("VmData") + 1024) * 2**20] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [int(time.process_time()) + 20] * 2)
before, messages = megabytes("VmHWM"), {}
for folder in (root / "oversized").iterdir():
    try:
        read(folder)
    except UserError as error:
        messages[folder.name] = str(error)
print(json.dumps([megabytes("VmHWM") - before, messages]))
"""


def black_png(side):
    """Written row by row, so that the test needs no memory for it either."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    packer = zlib.compressobj(1)
    pixels = b"".join(packer.compress(bytes(1 + 3 * side)) for _ in range(side)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def write_oversized(root):
    """Returns what each folder's error must say."""
    png, word = black_png(10_000), "a" * 10_000_000

    path = lerobot(root / "image", "v3.0", 1, "image") / "data/chunk-000/file-000.parquet"
    table, key = pq.read_table(path), "observation.images.front"
    cells = pa.array([{"bytes": png, "path": None}] * 6, table[key].type)
    pq.write_table(table.drop_columns(key).append_column(key, cells), path)

    (root / "video").mkdir()
    with av.open(root / "video/take.mov", "w") as container:
        packet = av.Packet(png)
        packet.stream = container.add_mux_stream("png", 30, width=10_000, height=10_000)
        packet.pts = packet.dts = 0
        container.mux(packet)

    video_folder(root / "cell", 1, f"file_name,text\ntake0.mp4,{word}\n")
    (video_folder(root / "json_cell", 1) / "metadata.jsonl").write_text(json.dumps({"file_name": word}))
    (video_folder(root / "frames", 1) / "take0.csv").write_text("action\n" + "1\n" * 500_000)
    (video_folder(root / "rows", 1) / "take0.csv").write_text("action\n" + "1\n" * 5_000_000)
    (video_folder(root / "cells", 1) / "take0.csv").write_text("action" + "," * 21_000_000)
    with (video_folder(root / "bytes", 1) / "metadata.csv").open("wb") as sparse:
        sparse.truncate(10 * limits.TABLE_BYTES)

    repeated = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), [word])
    zeros = pa.chunked_array([pa.array([[0.0] * 100_000])] * 250)
    for name, column in {"repeated": repeated, "zeros": zeros}.items():
        table = pa.table({"action": column})
        pq.write_table(table, video_folder(root / name, 1) / "take0.parquet", store_schema=False)

    return {
        "image": "is 10000 by 10000 pixels",
        "video": "take.mov has a frame that is damaged, or larger than 8192",
        "cell": "metadata.csv, row 2, has a cell of more than 131,072 characters",
        "json_cell": "metadata.jsonl, row 1, has a cell of more than 131,072 characters",
        "frames": "take0.csv has more than 30,000 frames",
        "rows": "take0.csv has more than 2,000,000 rows",
        "cells": "take0.csv has more than 20,000,000 cells",
        "bytes": "metadata.csv has more than 128,000,000 bytes",
        "repeated": "take0.parquet has more than 128,000,000 bytes",
        "zeros": "take0.parquet has more than 20,000,000 cells",
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Reads its memory from /proc.")
def test_oversized_inputs_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    lerobot(tmp_path / "sound", "v3.0")
    expected = write_oversized(tmp_path / "oversized")
    done = run_python("-c", CAPPED, tmp_path)
    growth, messages = json.loads(done.stdout)
    assert messages.keys() == expected.keys()
    for name, message in messages.items():
        assert expected[name] in message and len(message) < 1000
    assert growth < 250
    assert "DecompressionBomb" not in done.stderr
