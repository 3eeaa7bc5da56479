"""Formats that are often taken for HDF5 or numpy's. They are refused for what they are."""

from collections.abc import Sequence

from mpdata.errors import unreadable
from mpdata.formats.arrays.decoder import ARRAY_DECODERS, ArrayDecoder, StoredArray
from mpdata.formats.decoder import HEAD
from mpdata.storage.store import Store

OLD_MATLAB = (
    "a MATLAB file from before version 7.3. Save it with save(..., '-v7.3'), "
    "or convert it with scipy.io.loadmat and numpy.savez."
)
FORMATS = {
    (b"MATLAB 5.0",): OLD_MATLAB,
    (b"CDF\1", b"CDF\2", b"CDF\5"): "a netCDF-3 file. Convert it with: nccopy -k nc4 old.nc new.nc",
    (b"\x0e\x03\x13\x01",): "an HDF4 file. Convert it to HDF5 with h4toh5.",
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "a pickle. Save its arrays with numpy.savez.",
}


@ARRAY_DECODERS.register
class Others(ArrayDecoder):
    suffixes = ()

    def recognises(self, head: bytes) -> bool:
        return any(map(head.startswith, FORMATS))

    def read_header(self, store: Store, path: str, keys: Sequence[str] | None) -> list[StoredArray]:
        with store.open(path) as file:
            head = file.read(HEAD)
        raise unreadable(path, "it is " + next(v for k, v in FORMATS.items() if head.startswith(k)))
