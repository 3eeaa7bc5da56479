"""Tar archives, compressed or not."""

import io
import tarfile
from typing import Any, BinaryIO

from mpdata.process.descriptors import locate
from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.kinds.attributes import keeping_attributes
from mpdata.process.kinds.files import open_binary


@KINDS.register
class Tar(HandleKind):
    label = "tar file"
    classes = ("tarfile.TarFile",)
    openers = ("tarfile.open", "tarfile.TarFile", "tarfile.TarFile.open")
    reads_from = ("fileobj",)
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
    opens_streams = True

    def open(self, source: str | BinaryIO) -> tarfile.TarFile:
        return tar_file(source)

    def recipe(self, tar: Any) -> Recipe | None:
        if tar.closed:
            return closed_file, ()
        require_read_only(tar.mode == "r")
        if tar.name is None or isinstance(tar.fileobj, io.BufferedReader | io.FileIO | io.BytesIO):
            return None  # Only a decompressor keeps pickle from taking the archive as it is.
        recipe = tar_file, (locate(tar.name), tar.encoding, tar.ignore_zeros)
        return keeping_attributes(tar, recipe, "fileobj")

    def close(self, tar: tarfile.TarFile) -> None:
        tar.close()
        if tar.fileobj is not None:  # A TarFile does not close a file that it was given.
            tar.fileobj.close()


def tar_file(
    source: str | BinaryIO, encoding: str | None = None, ignore_zeros: bool = False
) -> tarfile.TarFile:
    # The archive and its open members share one file, which closes with the last of them.
    name = source if isinstance(source, str) else None
    return tarfile.open(
        name, fileobj=open_binary(source), encoding=encoding, ignore_zeros=ignore_zeros
    )
