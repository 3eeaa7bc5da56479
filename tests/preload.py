"""What the tests' forkserver imports once, so that none of its workers has to.

A worker imports the test module that defines its dataset, and all that the module imports.
"""

import gc
import importlib

import mpdata

LIBRARIES = ["h5py", "lmdb", "numpy.random", "pandas", "PIL.Image", "soundfile", "soxr", "torch"]
TEST_TOOLS = ["hypothesis.strategies", "psutil", "pytest"]

for name in [*LIBRARIES, *TEST_TOOLS]:
    importlib.import_module(name)
for name in mpdata.__all__:
    getattr(mpdata, name)
# A worker's collections would otherwise visit, and so copy, all of these modules.
gc.freeze()
