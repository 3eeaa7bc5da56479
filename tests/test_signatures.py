"""Every public name, signature and command of release 0.1.0 still works as it did.

The tables record that release, so never change an entry. The code may gain names, flags and
optional arguments, as long as every call that worked keeps its meaning.
"""

import argparse
import importlib
import inspect
import re
from collections.abc import Sequence
from inspect import Parameter

import pytest
import torch.utils.data

import mpdata
import mpdata.cli
from tests.helpers import QUICK, ROOT

# A class stands for its constructor, and methods are shown without ``self``.
SIGNATURES = """
ArrayDataset(paths, keys=None, *, transform=None, seed=None, on_error='raise', output='torch',
    cache=None)
AudioChunkDataset(source, chunk_length=None, *, root=None, stride=None, join=False, short='pad',
    tail='drop', min_length=None, pad_value=0, peak=None, sample_rate=None, resample=False,
    channels='mix', features=None, hop_length=None, feature_frames=None, feature_layout='auto',
    feature_pad_value=0, frame_tolerance=None, cache=None, transform=None, seed=None,
    on_error='raise', output='torch')
AudioChunkDataset.set_chunk_length(chunk_length)
DataLoader.state_dict()
DataLoader.load_state_dict(state_dict)
IdentitySampler(dataset, batch_size, instances=4, *, seed=0)
IdentitySampler.set_epoch(epoch)
ImageListDataset(records, *, root=None, size=None, mean=None, std=None, color='RGB', transform=None,
    relabel=False, coerce=False, check_files=True, seed=None, on_error='raise', output='torch',
    exif=True, background=None, value_range=None, max_pixels=178956970, draft=False)
LazyFileDataset(paths=(), *, seed=None)
LazyFileDataset.handle(key=0)
LazyFileDataset.open_file(path)
LazyFileDataset.rng(index)
LazyFileDataset.set_epoch(epoch)
LazyFileDataset.close()
ReadError(message, path=None)
Records(rows, names=None)
Records.from_columns(columns)
Records.save(path)
Records.load(path)
Records.column(key)
ReidSplits(train, query, gallery, *, transform=None, eval_transform=None, relabel=True,
    dataset_class=ImageListDataset, **options)
ReidSplits.from_folder(root, *, subfolder='', test_fraction=0.5, split_seed=0, **options)
check(dataset_or_loader, *, start_methods=None, timeout=60)
lazy(opener, /, *args, **kwargs)
mu_law_decode(encoded, classes=256, *, legacy=False)
mu_law_encode(audio, classes=256, *, legacy=False)
scan(data, *, root=None, workers=None, progress=True)
to_plain(value)
worker_safe(dataset_or_class)
ScanReport.to_dict()
ScanReport.save_html(path)
Finding.to_dict()
Finding.text(colour=False)
"""

# What an instance has besides the methods above.
ATTRIBUTES = {
    "ArrayDataset": "paths records transform __getitem__ _repr_html_",
    "AudioChunkDataset": "paths records sample_rate transform __getitem__ _repr_html_",
    "CheckReport": "ok findings tried pickle_bytes shared_memory_bytes __bool__",
    "DataLoader": "dataset __iter__ __len__",
    "Finding": "code severity where message fix file line cell",
    "IdentitySampler": "batch_size instances seed epoch sampler __iter__ __len__",
    "ImageListDataset": "paths records num_pids num_cams pid_map camid_map transform __getitem__ "
    "_repr_html_",
    "LazyFileDataset": "paths __len__ __enter__ __exit__",
    "Problem": "path cause line",
    "ReadError": "path",
    "Records": "names __getitem__ __iter__ __len__",
    "ReidSplits": "train query gallery __add__ __radd__",
    "ScanReport": "ok source errors warnings passed_over _repr_html_",
}

BASES = {
    "ArgumentError": (mpdata.MpdataError, ValueError),
    "ArrayDataset": (mpdata.LazyFileDataset,),
    "AudioChunkDataset": (mpdata.LazyFileDataset,),
    "DataLoader": (torch.utils.data.DataLoader,),
    "IdentitySampler": (torch.utils.data.Sampler,),
    "ImageListDataset": (mpdata.LazyFileDataset,),
    "LazyFileDataset": (torch.utils.data.Dataset,),
    "MpdataError": (Exception,),
    "ReadError": (mpdata.MpdataError, OSError),
    "RecordError": (mpdata.MpdataError, ValueError),
    "Records": (Sequence,),
    "TransferError": (mpdata.MpdataError,),
}

# All of ``__all__``, by the module that defined each name.
MODULES = {
    "datasets.arrays": "ArrayDataset",
    "datasets.audio": "AudioChunkDataset",
    "datasets.base": "LazyFileDataset",
    "datasets.images": "ImageListDataset",
    "datasets.reid": "ReidSplits",
    "datasets.samplers": "IdentitySampler",
    "diagnose.check": "check",
    "diagnose.scan": "scan",
    "errors": "ArgumentError MpdataError ReadError RecordError TransferError",
    "formats.mu_law": "mu_law_decode mu_law_encode",
    "formats.plain": "to_plain",
    "loader.loader": "DataLoader",
    "process.proxy": "lazy",
    "process.records": "Records",
    "process.safe": "worker_safe",
}
# The classes of results, which are not in ``__all__`` but appear in users' annotations.
RESULTS = {
    "CheckReport": "diagnose.faults",
    "Finding": "diagnose.findings",
    "Problem": "diagnose.scan_report",
    "ScanReport": "diagnose.scan_report",
}

# Each flag has its ``nargs`` and default. The empty name stands for the positional arguments.
COMMANDS = {
    "check": {"": ("*", None), "--json": (0, False), "--run": (None, None)},
    "migrate": {"": ("+", None), "--write": (0, False)},
    "scan": {
        "": ("+", None),
        "--root": (None, None),
        "--json": (0, False),
        "--html": (None, None),
        "--workers": (None, None),
        "--quiet": (0, False),
    },
}

CALLS = dict(re.findall(r"^([\w.]+)\((.*?)\)$", SIGNATURES, re.M | re.S))
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parse(parameters):
    return inspect.signature(eval(f"lambda {' '.join(parameters.split())}: 0", public_names()))


def public_names():
    return {name: getattr(mpdata, name) for name in mpdata.__all__}


def breaks(old, new):
    """The ways in which a call that fits the old signature fails or differs with the new one."""
    old, new = list(old.parameters.values()), list(new.parameters.values())
    positions = [parameter for parameter in new if parameter.kind in POSITIONAL]
    keywords = {p.name: p for p in new if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    problems, kept = [], set()
    for position, was in enumerate(old):
        if was.kind in VARIADIC:
            now = next((parameter for parameter in new if parameter.kind == was.kind), None)
        elif was.kind in POSITIONAL:
            now = positions[position] if position < len(positions) else None
        else:
            now = keywords.get(was.name)
        if now is None or (
            was.kind == was.POSITIONAL_OR_KEYWORD and now is not keywords.get(was.name)
        ):
            problems.append(f"{was.name} is gone, renamed or in another place")
            continue
        kept.add(now.name)
        if was.default is not was.empty and repr(now.default) != repr(was.default):
            problems.append(f"the default of {was.name} is no longer {was.default!r}")
    # A function with *args hands its arguments on, so a new parameter would take one of those.
    hands_on = any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in old)
    for now in new:
        is_new = now.name not in kept and now.kind not in VARIADIC
        if is_new and (hands_on or now.default is now.empty):
            problems.append(f"{now.name} is new, and old calls do not allow for it")
    return problems


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a, b=1, *, c=2", "a, b=1, d=3, *, e=4, c=2"),
        ("a, *, c=2", "a=0, c=2, **more"),
        ("a, /", "renamed, /"),
        ("a, **options", "a, *, size=None, **others"),
    ],
)
def test_compatible_growth_is_allowed(old, new):
    assert breaks(parse(old), parse(new)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a, b=1", "a"),
        ("a, b=1", "a, renamed=1"),
        ("a, b=1", "a, d=3, b=1"),
        ("a, b=1", "a, *, b=1"),
        ("a, b=1", "a, b=1, /"),
        ("a, b=1", "a, b=True"),
        ("a, b=1", "a, b"),
        ("a", "a, *, required"),
        ("*, c=2", "**options"),
        ("a, **options", "a"),
        ("a, /, *args, **kwargs", "a, /, *args, mode=None, **kwargs"),
    ],
)
def test_any_other_change_is_refused(old, new):
    assert breaks(parse(old), parse(new))


class Failing(torch.utils.data.TensorDataset):
    """``check`` has a finding for this dataset, since reading it fails."""

    def __getitem__(self, index):
        raise KeyError(index)


@pytest.fixture(scope="module")
def instances():
    """One instance of each class, by the class's name in the release."""
    files = ROOT / "tests" / "stored" / "0.1.0" / "files"
    splits = mpdata.ReidSplits.from_folder(files / "market.zip")
    scanned = mpdata.scan(files / "broken.wav", progress=False)
    checked = mpdata.check(Failing(torch.zeros(2)), start_methods=QUICK)
    return {
        "ArrayDataset": mpdata.ArrayDataset(files / "rows.npy"),
        "AudioChunkDataset": mpdata.AudioChunkDataset(files / "wavs"),
        "CheckReport": checked,
        "DataLoader": mpdata.DataLoader(range(2)),
        "Finding": checked.findings[0],
        "IdentitySampler": mpdata.IdentitySampler([0, 1], 2, 1),
        "ImageListDataset": splits.train,
        "LazyFileDataset": mpdata.LazyFileDataset(),
        "Problem": scanned.errors[0],
        "ReadError": mpdata.ReadError("why"),
        "Records": mpdata.Records([(1,)]),
        "ReidSplits": splits,
        "ScanReport": scanned,
    }


def signature_of(value):
    if not isinstance(value, type):
        return inspect.signature(value)
    # Some versions of Python would give the signature of __new__ for the class.
    _, *parameters = inspect.signature(value.__init__).parameters.values()
    return inspect.Signature(parameters)


@pytest.mark.parametrize("name", CALLS)
def test_a_released_call_still_fits(name, instances):
    owner, _, member = name.rpartition(".")
    if not owner:
        holders = [mpdata]
    elif member in ("from_columns", "from_folder", "load"):
        holders = [getattr(mpdata, owner)]
    else:  # A subclass could override the method with another signature.
        holders = [one for one in instances.values() if isinstance(one, type(instances[owner]))]
    for holder in holders:
        assert breaks(parse(CALLS[name]), signature_of(getattr(holder, member))) == []


def test_the_loader_takes_the_arguments_of_torchs():
    ours, stock = signature_of(mpdata.DataLoader), signature_of(torch.utils.data.DataLoader)
    hands_on = {parameter.kind for parameter in ours.parameters.values()} >= set(VARIADIC)
    assert hands_on or breaks(stock, ours) == []
    loader = mpdata.DataLoader(range(5), 2, False, None, None, 0, tuple, drop_last=True)
    assert list(loader) == [(0, 1), (2, 3)]


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_an_instance_has_its_released_attributes(name, instances):
    assert [one for one in ATTRIBUTES[name].split() if not hasattr(instances[name], one)] == []


def test_a_scans_problem_still_unpacks_into_three_values(instances):
    problem = instances["Problem"]
    assert tuple(problem) == (problem.path, problem.cause, problem.line)


@pytest.mark.parametrize("name", BASES)
def test_a_class_keeps_its_bases(name):
    cls = getattr(mpdata, name)
    assert all(issubclass(cls, base) for base in BASES[name])
    if issubclass(cls, Exception):  # This is how torch rebuilds the error of a worker.
        assert str(cls("why")) == "why"


@pytest.mark.parametrize("module", MODULES)
def test_a_name_is_public_and_importable_from_its_released_module(module):
    for name in MODULES[module].split():
        found = {}
        exec(f"from mpdata.{module} import {name}", found)
        assert found[name] is public_names()[name]


@pytest.mark.parametrize("name", RESULTS)
def test_the_class_of_a_result_is_importable_from_its_released_module(name, instances):
    module = importlib.import_module(f"mpdata.{RESULTS[name]}")
    assert isinstance(instances[name], getattr(module, name))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags(command, monkeypatch):
    parsers = []

    def print_help(parser):
        parsers.append(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "print_help", print_help)
    with pytest.raises(SystemExit):
        mpdata.cli.main([command, "--help"])
    # argparse has no public way to list a parser's arguments.
    (actions,) = (parser._actions for parser in parsers)
    flags = {flag: action for action in actions for flag in action.option_strings or [""]}
    found = {flag: (action.nargs, action.default) for flag, action in flags.items()}
    assert {flag: found.get(flag) for flag in COMMANDS[command]} == COMMANDS[command]
    assert sum(not action.option_strings for action in actions) == 1
    assert not any(action.required for action in actions if action.option_strings)


def test_the_version_flag(capsys):
    with pytest.raises(SystemExit):
        mpdata.cli.main(["--version"])
    assert capsys.readouterr().out == f"mpdata {mpdata.__version__}\n"
