"""`gs://` paths. Work is done on a local copy, because a bucket cannot rename, append or map memory."""

import contextlib
import json
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ec2_jax.errors import UserError
from ec2_jax.storage import files
from ec2_jax.storage.cache import cache_root, cached

_INDEX = ".index.json"  # Lists the files that are whole. It is written after them.
_LEASE = ".lease"
LEASE_SECONDS = 30.0  # A holder renews its lease six times in this long.


def is_remote(path: files.PathLike) -> bool:
    return str(path).startswith("gs://")


def local(path: files.PathLike) -> Path:
    """A user's path to read. One in a bucket is copied to the cache, once for each version of it."""
    if not is_remote(path):
        return Path(path).expanduser()
    with _bucket(str(path)) as (bucket, root):
        found = bucket.find(root, detail=True)
        parent, _, name = root.rpartition("/")
        stamps = {
            file[len(parent) :].lstrip("/"): [str(info.get(key)) for key in ("size", "generation", "mtime")]
            for file, info in found.items()
            if not file.endswith("/")
        }
        if not stamps:
            raise UserError(f"{path} does not exist. Check the path.")
        copy = cached(
            "downloads", lambda to, under, names: _download(bucket, under, names, to), parent, stamps
        )
    return copy / name


class Mirror:
    """A work directory in a bucket, and this host's copy of its `names`."""

    def __init__(self, url: str, names: Collection[str], host: int) -> None:
        self.url, self._names = url.rstrip("/"), names
        self.folder = cache_root() / "mirrors" / f"{files.digest_value(self.url)}-{host}"
        self._pushed: dict[str, tuple[int, int]] = {}

    @contextlib.contextmanager
    def leased(self) -> Iterator[None]:
        """Refuses a second run. A killed run's lease is taken over once it has stopped changing."""
        ours, ended = uuid.uuid4().hex, threading.Event()
        with _bucket(self.url) as (bucket, root):
            path = f"{root}/{_LEASE}"

            def holder() -> bytes:
                return bucket.cat_file(path) if bucket.exists(path) else b""

            def renew() -> None:
                while not ended.wait(LEASE_SECONDS / 6):
                    with contextlib.suppress(Exception):  # The next push reports a lasting fault.
                        bucket.pipe_file(path, f"{ours} {time.time()}".encode())

            before = holder()
            for _ in range(6 * bool(before)):
                time.sleep(LEASE_SECONDS / 6)
                if holder() not in (before, b""):
                    raise _busy(self.url)
            bucket.pipe_file(path, ours.encode())
            time.sleep(LEASE_SECONDS / 15)  # Of two that start together, the later writer goes on.
            if holder() != ours.encode():
                raise _busy(self.url)
        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            renewing.join()
            with contextlib.suppress(Exception):  # Left behind, it expires.
                bucket.rm_file(path)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Path]:
        with _bucket(self.url) as (bucket, root):
            if bucket.exists(f"{root}/{_INDEX}"):
                names = json.loads(bucket.cat_file(f"{root}/{_INDEX}"))
            else:
                found = (file for name in self._names for file in bucket.find(f"{root}/{name}"))
                names = [file[len(root) + 1 :] for file in found if not file.endswith("/")]
            present = {file[len(root) + 1 :] for file in bucket.find(root)} if names else set()
            shutil.rmtree(self.folder, ignore_errors=True)
            _download(bucket, root, present.intersection(names), self.folder)
        self._pushed = self._stamps()
        _OPEN.append(self)
        try:
            yield self.folder
        finally:
            _OPEN.remove(self)
            shutil.rmtree(self.folder, ignore_errors=True)

    def push(self) -> None:
        stamps = self._stamps()
        with _bucket(self.url) as (bucket, root):
            for name in stamps:
                if stamps[name] != self._pushed.get(name):
                    bucket.put_file(str(self.folder / name), f"{root}/{name}")
            bucket.pipe_file(f"{root}/{_INDEX}", json.dumps(sorted(stamps)).encode())
            for name in self._pushed.keys() - stamps.keys():  # Checkpoints that a newer one has replaced.
                bucket.rm_file(f"{root}/{name}")
        self._pushed = stamps

    def _stamps(self) -> dict[str, tuple[int, int]]:
        tops = [self.folder / name for name in self._names]
        paths = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
        return {
            path.relative_to(self.folder).as_posix(): (path.stat().st_size, path.stat().st_mtime_ns)
            for path in paths
        }


_OPEN: list[Mirror] = []


def mirror_of(folder: Path) -> Mirror | None:
    return next((mirror for mirror in _OPEN if folder.is_relative_to(mirror.folder)), None)


def _busy(url: str) -> UserError:
    return UserError(f"Another run is using {url}. Wait for it, or choose another --workdir.")


@contextlib.contextmanager
def _bucket(url: str) -> Iterator[tuple[Any, str]]:
    import fsspec  # Not at the top: with Google's clients it takes a second, and most runs are local.

    try:
        yield fsspec.filesystem("gs", use_listings_cache=False), url.removeprefix("gs://").rstrip("/")
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot use {url}: {error!r}. Check the bucket's name and your credentials."
        ) from error


def _download(bucket: Any, root: str, names: Collection[str], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name in names:
        if ".." in name.split("/") or name.startswith("/"):
            raise UserError(f"gs://{root} has an object called {name}, which leads outside it. Rename it.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        bucket.get_file(f"{root}/{name}".lstrip("/"), str(folder / name))
