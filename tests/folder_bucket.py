"""Runs `ec2-jax` with gs://NAME standing for the folder $BUCKETS/NAME, so that no test reaches a network."""

import os

import fsspec
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from ec2_jax import cli
from ec2_jax.storage import remote


class FolderBucket(DirFileSystem):
    cachable = False

    def __init__(self, **_):
        super().__init__(os.environ["BUCKETS"], LocalFileSystem(auto_mkdir=True))

    def pipe_file(self, path, value):
        """An object appears whole or not at all."""
        super().pipe_file(partial := f"upload-{os.getpid()}-{id(value)}", value)
        self.makedirs(path.rpartition("/")[0], exist_ok=True)
        os.replace(self._join(partial), self._join(path))  # noqa: PTH105


fsspec.register_implementation("gs", FolderBucket, clobber=True)
remote.LEASE_SECONDS = 1.5

if __name__ == "__main__":
    cli.main()
