"""What goes to workers in a project: its loaders, its datasets and the objects that they hold."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.migrate.analysis.sources import Project
from mpdata.report.findings import ERROR, WARNING

_DATASET = re.compile(r"Dataset|DataSet|DataPipe|ImageFolder|torchvision\.datasets\.")
_OTHER_BASE = re.compile(r"(?i)dict|list|tuple|mapping|module|sequential|enum|sampler|loader")
# A file with none of these has no dataset, and no subclass that opens a handle.
_DATASET_HINTS = (
    r"def __getitem__|class .*(Data[sSP]|ImageFolder)|IterableDataset|h5py|lmdb|VideoCapture"
    r"|self\.\w+ = (\w+\.)?(open|ZipFile|SoundFile)\("
)
_HANDLE_HINTS = r"h5py|lmdb|zipfile|tarfile|SoundFile|VideoCapture|np\.load|self\.\w+ = open\("
_INDEX = re.compile(r"(i|ix|.*(idx|ind|index)|item)$")


class Loader(NamedTuple):
    call: ast.Call
    workers: int | None  # None if the source code does not show the number
    is_mpdata: bool
    forks: bool

    @property
    def pickles(self) -> bool:
        """Whether plain pickle may have to send the dataset and callbacks to workers."""
        return self.workers != 0 and not self.is_mpdata and not self.forks


@dataclasses.dataclass
class WorkerClass:
    """A class whose instances go to workers. ``dataset`` is itself, or the class that holds it."""

    cls: ast.ClassDef
    dataset: ast.ClassDef
    is_sure: bool  # False if it only looks like a dataset
    is_protected: bool  # by mpdata's loader, its base classes or worker_safe
    loaders: list[Loader]

    @property
    def severity(self) -> str:
        return ERROR if self.is_sure else WARNING

    @property
    def severity_in_workers(self) -> str:
        """The severity of a fault that does no harm unless the loader has workers."""
        return self.severity if self.has_workers() else WARNING

    def has_workers(self, least: int = 1) -> bool:
        """False only if all its known loaders have fewer than ``least`` workers."""
        counts = [loader.workers for loader in self.loaders]
        return not counts or any(count is None or count >= least for count in counts)

    def has_init_hook(self) -> bool:
        return any(nodes.argument(loader.call, "worker_init_fn") for loader in self.loaders)


@nodes.cached
def as_loader(call: ast.Call) -> Loader | None:
    """The loader that the call makes, if it makes one."""
    cls = classes.instantiated(call)
    kinds = classes.base_names(cls) if cls else [names.qualified(call.func)]
    if not any(kind.endswith("DataLoader") for kind in kinds):
        return None
    if count := nodes.argument(call, "num_workers", 5):
        known = _possible_counts(count)
    else:
        options = [keyword.value for keyword in call.keywords if keyword.arg is None]
        known = {number for table in options for number in _counts_in_options(table)} or {0}
    workers = only if len(known) == 1 and isinstance(only := known.pop(), int) else None
    forks = "fork" in flow.strings(nodes.argument(call, "multiprocessing_context"))
    forks |= bool(re.search(r"set_start_method\(\s*.fork\b", nodes.source(call).code))
    return Loader(call, workers, any(kind.startswith("mpdata.") for kind in kinds), forks)


def _possible_counts(count: ast.expr) -> set[object]:
    """The constants that an expression may be. None stands for a value that is unknown."""
    found = [value for value in flow.values(count) if not isinstance(value, ast.alias)]
    return {value.value if isinstance(value, ast.Constant) else None for value in found} or {None}


def _counts_in_options(options: ast.expr) -> set[object]:
    """The possible counts that ``**options`` passes as ``num_workers``."""
    found = flow.live_bindings(options) if isinstance(options, ast.Name) else []
    updates = rf"\b{nodes.dotted(options)}(\.(update|setdefault)\(| *\|=)"
    if not found or re.search(updates, nodes.source(options).code):
        return {None}
    counts: set[object] = set()
    for _, table, steps, is_element in found:
        if isinstance(table, ast.Dict):
            keys, values = [getattr(key, "value", None) for key in table.keys], table.values
        elif isinstance(table, ast.Call) and nodes.dotted(table.func) == "dict" and not table.args:
            keys, values = [given.arg for given in table.keywords], nodes.arguments(table)
        else:
            return {None}
        if steps or is_element or not all(isinstance(key, str) for key in keys):
            return {None}
        for key, value in zip(keys, values, strict=True):
            counts |= _possible_counts(value) if key == "num_workers" else set()
    return counts


def _is_protected(cls: ast.ClassDef) -> bool:
    """Whether the class has mpdata's guarantees, by its base or by ``worker_safe``."""
    decorators = [node for current in classes.hierarchy(cls) for node in current.decorator_list]
    is_decorated = any(names.is_mpdata(node, "worker_safe") for node in decorators)
    return is_decorated or any(name.startswith("mpdata.") for name in classes.base_names(cls))


class Inventory:
    """The loaders, datasets and other classes that go to workers. Every rule starts from it."""

    def __init__(self, project: Project) -> None:
        self.project = project
        calls = project.nodes(ast.Call, r"DataLoader|num_workers")
        self.loaders = [loader for loader in map(as_loader, calls) if loader]
        # The classes, and the calls that make an instance, that are passed to worker_safe.
        self._made_safe = {
            value
            for call in project.nodes(ast.Call, "worker_safe")
            if names.is_mpdata(call.func, "worker_safe") and call.args
            for value in [*flow.values(call.args[0]), names.definition(call.args[0])]
        }
        self.loaders_of: dict[ast.Call, list[Loader]] = {}  # by the call that makes the dataset
        for loader in self.loaders:
            for value in flow.values(nodes.argument(loader.call, "dataset", 0)):
                if isinstance(value, ast.Call):
                    self.loaders_of.setdefault(value, []).append(loader)
        # The calls that make a dataset whose source is not available, such as torchvision's.
        calls = project.nodes(ast.Call, r"torchvision.*datasets")
        named = [call for call in calls if ".datasets." in names.qualified(call.func)]
        self.library_datasets = [
            call
            for call in dict.fromkeys([*named, *self.loaders_of])
            if flow.called(call) is None and _DATASET.search(names.qualified(call.func))
        ]
        self.datasets = list(self._datasets())
        self.dataset_classes = {entry.cls for entry in self.datasets}
        self.worker_classes = list(self._datasets_and_parts())

    def is_safe(self, call: ast.Call) -> bool:
        """Whether mpdata protects the dataset that this call makes."""
        loaders = [loader for loader in self.loaders_of.get(call, []) if loader.workers != 0]
        is_mpdata = bool(loaders) and all(loader.is_mpdata for loader in loaders)
        is_builtin = names.qualified(call.func).startswith("mpdata.")
        return is_mpdata or is_builtin or call in self._made_safe

    def _datasets(self) -> Iterator[WorkerClass]:
        made: dict[ast.ClassDef, list[ast.Call]] = {}
        for call in dict.fromkeys([*self.loaders_of, *self._made_safe]):
            if isinstance(call, ast.Call) and (cls := classes.instantiated(call)):
                made.setdefault(cls, []).append(call)
        files = [file for file in self.project.mentioning(_DATASET_HINTS) if "class " in file.code]
        found = [cls for source in files for cls in source.nodes(ast.ClassDef)]
        found += [cls for cls in made if cls not in found]
        bases = {base for cls in made for base in classes.hierarchy(cls)[1:]}
        for cls in found:
            calls = made.get(cls, [])
            if cls in bases and not calls:
                continue  # it is checked as part of the subclass that is loaded
            is_sure = bool(calls) or any(map(_DATASET.search, classes.base_names(cls)))
            if not is_sure:
                getter = classes.resolve(cls, "__getitem__")
                if not getter or any(map(_OTHER_BASE.search, classes.base_names(cls))):
                    continue
                is_named = bool(_DATASET.search(cls.name))
                if not is_named and not re.search(_HANDLE_HINTS, nodes.source(cls).code):
                    continue
                index = getter[0].args.args[-1].arg if getter[0].args.args else ""
                is_sure = is_named or bool(_INDEX.match(index) and classes.resolve(cls, "__len__"))
            is_safe = _is_protected(cls) or cls in self._made_safe
            is_safe |= bool(calls) and all(map(self.is_safe, calls))
            loaders = [loader for call in calls for loader in self.loaders_of.get(call, [])]
            yield WorkerClass(cls, cls, is_sure, is_safe, loaders)

    def _datasets_and_parts(self) -> Iterator[WorkerClass]:
        """The datasets, and the classes of their transforms, readers and configs."""
        found = list(self.datasets)
        for call in self.library_datasets:
            loaders = self.loaders_of.get(call, [])
            for cls in flow.instances(*nodes.arguments(call)):
                found.append(WorkerClass(cls, cls, True, self.is_safe(call), loaders))
        seen, parts = {(entry.cls, entry.dataset) for entry in found}, set()
        for entry in found:
            for _, _, (node, steps, _) in flow.attribute_values(entry.cls) if entry.is_sure else ():
                maker = getattr(node, "func", None) or getattr(node, "annotation", None)
                part = names.definition(maker) if maker and not steps else None
                if isinstance(part, ast.ClassDef) and (part, entry.dataset) not in seen:
                    seen.add((part, entry.dataset))
                    parts.add(part)
                    is_safe = entry.is_protected or _is_protected(part)
                    found.append(dataclasses.replace(entry, cls=part, is_protected=is_safe))
        # A class that only other datasets load is checked as a part of them.
        return (i for i in found if i.cls not in parts or i.cls is not i.dataset or i.loaders)

    def callbacks(self) -> Iterator[tuple[Loader, str, ast.AST]]:
        """What each loader with workers may get as ``collate_fn`` and ``worker_init_fn``."""
        for loader in self.loaders:
            for name in ("collate_fn", "worker_init_fn") if loader.workers != 0 else ():
                for value in flow.values(nodes.argument(loader.call, name)):
                    yield loader, name, value
