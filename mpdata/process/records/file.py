"""A table's file: one line of magic, one line of JSON, padding to 64 bytes, then the block."""

import json
import os
import zlib

from mpdata.errors import unreadable
from mpdata.process import shared
from mpdata.process.atomic import replacing

MAGIC = b"mpdata records\n"
MAX_HEADER = 1 << 20


def save(path: str, layout: list[object], block: shared.Block) -> None:
    header = {"layout": layout, "size": len(block.view), "crc32": _checksum(layout, block.view)}
    start = MAGIC + json.dumps(header).encode() + b"\n"
    with replacing(path) as file:
        file.writelines([start, bytes(-len(start) % shared.ALIGNMENT), block.view])


def load(path: str) -> tuple[list[object], shared.Block]:
    """The layout and the mapped block."""
    try:
        with open(path, "rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ValueError("Records.save did not write it")
            header = json.loads(file.readline(MAX_HEADER))
            start = file.tell() + -file.tell() % shared.ALIGNMENT
            block = shared.Block(
                shared.Segment(os.dup(file.fileno()), False), start, header["size"]
            )
        if _checksum(header["layout"], block.view) != header["crc32"]:
            raise ValueError("it is damaged or cut short")
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise unreadable(path, error) from None
    return header["layout"], block


def _checksum(layout: list[object], data: memoryview) -> int:
    return zlib.crc32(data, zlib.crc32(json.dumps(layout).encode()))
