"""Time mpdata beside its peers and hand-written datasets, and print the results as Markdown."""

import functools
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import array_rows, audio_rows, command, compare, image_rows, worker_rows

PASSES = {
    "reid": image_rows.reid,
    "reid-augmented": image_rows.reid_augmented,
    "random-crop": image_rows.random_crop,
    "centre-crop": image_rows.centre_crop,
    "chunks": audio_rows.chunks,
    "wav": functools.partial(audio_rows.long_audio, suffix="wav"),
    "flac": functools.partial(audio_rows.long_audio, suffix="flac"),
    "padded": audio_rows.padded,
    "wavenet": audio_rows.wavenet,
    "wavenet-items": audio_rows.wavenet_items,
    "hdf5": array_rows.hdf5,
    "gzip": array_rows.gzip,
    "gzip-blocks": array_rows.gzip_blocks,
    "gzip-handle": array_rows.gzip_handle,
    "index": audio_rows.index,
    "index-cached": audio_rows.index_cached,
    "busy": image_rows.busy,
}
ROWS = {
    **{name: functools.partial(compare.run, make) for name, make in PASSES.items()},
    "forkserver": worker_rows.second_epoch,
    "records": worker_rows.records,
}


def main(argv: list[str] | None = None) -> int:
    return command.main(__doc__, ROWS, argv, compare.SIDES, [*compare.MODES])


if __name__ == "__main__":
    sys.exit(main())
