"""The search for the value that failed to pickle."""

import functools
import pickle
import threading

import pytest

import mpdata
from mpdata.process import culprits

fails = functools.partial(culprits.queue_error, skip=lambda value: False)


class Holder:
    def __init__(self, **values):
        vars(self).update(values)


def test_a_transfer_error_has_its_facts_as_fields():
    with pytest.raises(mpdata.TransferError) as caught:
        pickle.dumps(mpdata.worker_safe(Holder(parts={"a (b)": threading.Lock()})))
    path, problem, fix = caught.value.explanation
    assert path == "dataset.parts['a (b)']" and str(caught.value) == f"{problem}.\n{fix}"


def test_the_innermost_failure_is_a_function_and_not_its_closure():
    lock = threading.Lock()
    batch = {"fine": [1], "<pad>": [lambda: lock]}
    assert culprits.innermost(batch, "batch", fails)[0] == "batch['<pad>'][0]"
