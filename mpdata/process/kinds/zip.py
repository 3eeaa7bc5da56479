"""Zip archives."""

from typing import Any, BinaryIO
from zipfile import ZipFile

from mpdata.process.kinds import KINDS, HandleKind, Recipe, closed_file, require_read_only
from mpdata.process.kinds.attributes import keeping_attributes


@KINDS.register
class Zip(HandleKind):
    label = "zip file"
    classes = openers = ("zipfile.ZipFile",)
    reads_from = ("fp",)
    suffixes = (".zip",)
    opens_streams = True

    def open(self, source: str | BinaryIO) -> ZipFile:
        return ZipFile(source)

    def recipe(self, archive: ZipFile) -> Recipe:
        if archive.fp is None:
            return closed_file, ()
        require_read_only(archive.mode == "r")
        recipe = zip_file, (archive.fp, archive.pwd, getattr(archive, "metadata_encoding", None))
        return keeping_attributes(archive, recipe, "fp", "filename", "filelist", "NameToInfo")


def zip_file(file: BinaryIO, password: bytes | None, encoding: str | None) -> ZipFile:
    options: dict[str, Any] = {"metadata_encoding": encoding} if encoding else {}
    archive = ZipFile(file, **options)
    archive.pwd = password
    return archive
