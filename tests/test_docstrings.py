"""Every public docstring is complete, and its example runs and prints what it shows."""

import doctest
import inspect
import re

import numpy as np
import pytest
import torch

import mpdata
from mpdata.diagnose.faults import CheckReport
from mpdata.report.scan.result import ScanReport

# Only Lightning and Accelerate read these, and the reference leaves them out.
FOR_TRAINERS = {"EpochSampler.sampler", "EpochSampler.drop_last"}
RESULTS = (CheckReport, ScanReport)  # Users get these from a function, and never construct them.


def public_members(cls):
    """The methods and properties that mpdata gives a class, by the class that defines each."""
    for owner in (base for base in cls.__mro__ if base.__module__.startswith("mpdata.")):
        for name, value in list(vars(owner).items()):  # Reading annotations may add to it.
            is_field = name in inspect.get_annotations(owner)
            if not name.startswith("_") and hasattr(value, "__get__") and not is_field:
                yield f"{owner.__name__}.{name}", getattr(value, "__func__", value)


def public_objects():
    found = {name: getattr(mpdata, name) for name in mpdata.__all__}
    found.update({cls.__name__: cls for cls in RESULTS})
    for cls in filter(inspect.isclass, list(found.values())):
        found.update(public_members(cls))
    return {name: value for name, value in found.items() if name not in FOR_TRAINERS}


PUBLIC = public_objects()


def sections(value):
    """The text under each heading of a docstring, such as ``Args``."""
    parts = re.split(r"^(\w+):$", inspect.cleandoc(value.__doc__ or ""), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def parameters(value):
    """The names in the source. ``inspect.signature`` would give the loader all of torch's."""
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if not inspect.isfunction(function) or value in RESULTS:
        return set()
    found = inspect.getargs(inspect.unwrap(function).__code__)
    return {*found.args, found.varargs, found.varkw} - {"self", "cls", None}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_has_its_arguments_and_result(name):
    value = PUBLIC[name]
    found = sections(value)
    documented = re.findall(r"^    \**(\w+): ", found.get("Args", ""), re.M)
    assert sorted(documented) == sorted(parameters(value))
    if inspect.isfunction(value) and value.__annotations__["return"] not in (None, "None"):
        assert "Returns" in found


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_has_an_example_that_runs_in_an_empty_folder(name, tmp_path, monkeypatch):
    assert ">>> " in sections(PUBLIC[name]).get("Example", "")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "mpdata": mpdata, "np": np, "torch": torch}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.FAIL_FAST
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=flags), []
    if runner.run(example, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)
