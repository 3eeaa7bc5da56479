import gc

import pytest


@pytest.fixture(autouse=True)
def no_datasets_of_earlier_tests():
    """The fork hook also serves datasets that are garbage, and may cure this test's files too."""
    gc.collect()
