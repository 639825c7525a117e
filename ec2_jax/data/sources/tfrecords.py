"""TFRecord files: each record is its length, a checksum, its content and another checksum."""

from pathlib import Path

import google_crc32c

from ec2_jax.errors import UserError

_HEADER, _CHECKSUM = 12, 4


def offsets(shard: Path) -> list[int]:
    """Where each record begins. The last may be cut short or damaged, which reading it tells."""
    found, size, offset = [], shard.stat().st_size, 0
    with shard.open("rb", buffering=0) as file:
        while offset < size:
            found.append(offset)
            file.seek(offset)
            header = file.read(_HEADER)
            if len(header) == _HEADER:
                _check(header[:8], header[8:], shard, len(found) - 1)
            offset += _HEADER + int.from_bytes(header[:8], "little") + _CHECKSUM
    return found


def read(shard: Path, offset: int, number: int) -> bytes:
    with shard.open("rb") as file:
        file.seek(offset)
        length = int.from_bytes(file.read(_HEADER)[:8], "little")
        if offset + _HEADER + length + _CHECKSUM > shard.stat().st_size:
            raise UserError(f"{shard} is truncated before the end of record {number}. Copy it again.")
        content = file.read(length)
        _check(content, file.read(_CHECKSUM), shard, number)
    return content


def checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as TensorFlow does it."""
    crc = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(_CHECKSUM, "little")


def _check(content: bytes, stored: bytes, shard: Path, number: int) -> None:
    # Some writers leave zeros in place of a checksum.
    if any(stored) and stored != checksum(content):
        raise UserError(f"{shard} is damaged: record {number} fails its checksum. Copy it again.")
