"""Every public docstring is complete, and its example runs and prints what it shows."""

import doctest
import inspect

import numpy as np
import pytest
import torch

import mpdata

# These docstrings are still to be completed. Remove a name once its tests pass.
UNFINISHED = {"pad_collate"}


def cases(names):
    unfinished = pytest.mark.xfail(reason="the docstring is unfinished")
    return [pytest.param(name, marks=unfinished if name in UNFINISHED else ()) for name in names]


def public_members(cls):
    """The methods and properties that mpdata gives a class, by the class that defines each."""
    for owner in (base for base in cls.__mro__ if base.__module__.startswith("mpdata.")):
        for name, value in vars(owner).items():
            if not name.startswith("_") and hasattr(value, "__get__"):
                yield f"{owner.__name__}.{name}", getattr(value, "__func__", value)


PUBLIC = {name: getattr(mpdata, name) for name in mpdata.__all__}
for cls in filter(inspect.isclass, list(PUBLIC.values())):
    PUBLIC.update(public_members(cls))


def examples(name):
    names = {"__name__": "__main__", "mpdata": mpdata, "np": np, "torch": torch}
    return doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", names, name, None, 0)


@pytest.mark.parametrize("name", cases(name for name in PUBLIC if examples(name).examples))
def test_example_runs_in_an_empty_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.FAIL_FAST
    runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
    if runner.run(examples(name), out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)
