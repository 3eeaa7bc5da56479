"""The libraries whose handles mpdata recognises but cannot reopen, so that they need ``lazy``."""

import sys
from typing import Any

from mpdata.process.kinds import KINDS, HandleKind

# The call that opens each class that users do not call themselves.
CALLS = {
    "av.InputContainer": "av.open, path",
    "osgeo.Dataset": "osgeo.gdal.Open, path",
    "psycopg.Connection": "psycopg.connect, conninfo",
    "psycopg2.connection": "psycopg2.connect, dsn",
    "rasterio.DatasetReader": "rasterio.open, path",
    "tables.File": "tables.open_file, path",
    "torchcodec.VideoDecoder": "torchcodec.decoders.VideoDecoder, path",
}


class Recognised(HandleKind):
    def advice(self, name: str) -> str:
        if name not in self.classes:  # It is a subclass, which only its author knows how to open.
            return "Open it with mpdata.lazy(opener, *args), so that each worker has one."
        call = CALLS.get(name, f"{name}, path")
        return f"Open it with mpdata.lazy({call}), so that each worker has one."

    def file_name(self, handle: Any, inner: list[object]) -> str | None:
        return "" if getattr(handle, "isOpened", lambda: True)() else None  # OpenCV has this.


def _decoding_methods(kind: HandleKind, reader: Any) -> tuple[str, ...]:
    """FFmpeg hands frames to threads that it started when the codec was opened."""
    if type(reader).__name__ == "VideoCapture":
        threads = getattr(sys.modules.get("cv2"), "CAP_PROP_N_THREADS", None)
        return ("read", "grab", "set") if threads and reader.get(threads) > 1 else ()
    if type(reader).__name__ == "InputContainer":
        for codec in (stream.codec_context for stream in reader.streams.video):
            by_frame = str(codec.thread_type).endswith(("FRAME", "AUTO"))
            if codec.is_open and by_frame and codec.thread_count > 1:
                return "decode", "seek"
    return ()


def _add(label: str, openers: str, classes: str = "", **members: object) -> None:
    """Register a kind. ``openers`` and ``classes`` are names with spaces between them."""
    members |= {"label": label, "openers": openers.split(), "classes": classes.split()}
    KINDS.register(type(label, (Recognised,), members))


_add("file", "gzip.open gzip.GzipFile bz2.open bz2.BZ2File lzma.open codecs.open")
_add("sound file", "wave.open", "decord.AudioReader")
_add("memory map", "mmap.mmap", seeks=False)
_add(
    "video reader",
    "cv2.VideoCapture decord.VideoReader av.open imageio.get_reader",
    "cv2.VideoCapture decord.VideoReader av.InputContainer torchcodec.VideoDecoder",
    threaded_methods=_decoding_methods,
)
_add("HDF5 file", "tables.open_file tables.File", "tables.File", parts=("root", "get_node"))
_add("HDF5 file", "pandas.HDFStore", parts=("root", "get_node"))
_add("netCDF file", "netCDF4.Dataset", "netCDF4.Dataset")
_add("image", "rasterio.open osgeo.gdal.Open gdal.Open", "rasterio.DatasetReader osgeo.Dataset")
_add("image", "openslide.OpenSlide openslide.open_slide")
_add("TIFF file", "tifffile.TiffFile")
_add("genome file", "pysam.AlignmentFile pysam.TabixFile", "pysam.AlignmentFile")
_add("genome file", "pysam.FastaFile pysam.Fastafile", "pysam.FastaFile")
_add("genome file", "pyBigWig.open pyfaidx.Fasta")
_add("Parquet file", "pyarrow.parquet.ParquetFile", seeks=False)
_add("RecordIO file", "mxnet.recordio.MXIndexedRecordIO", pickles=True)
_add("database", "shelve.open dbm.open plyvel.DB leveldb.LevelDB")
_add(
    "database connection",
    "psycopg.connect psycopg2.connect",
    "psycopg.Connection psycopg2.connection",
    seeks=False,
    tracks_changes=True,
)
_add("database connection", "pymysql.connect pymongo.MongoClient")
