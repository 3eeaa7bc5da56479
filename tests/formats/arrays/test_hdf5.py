import h5py
import numpy as np
import pytest

from mpdata.formats.arrays.decoder import stored_arrays
from mpdata.formats.arrays.reader import ArrayReader
from mpdata.storage.local import LOCAL


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("is_external", [False, True])
def test_rows_are_right_wherever_hdf5_keeps_them(tmp_path, user_block, is_external):
    path, values = str(tmp_path / "a.h5"), np.arange(12).reshape(4, 3)
    external = str(tmp_path / "a.raw") if is_external else None
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("x", data=values, external=external)
    [array], reader = stored_arrays(LOCAL, path), ArrayReader(LOCAL, path)
    assert [reader.row(array, n).tolist() for n in range(4)] == values.tolist()
    reader.close()
