"""What goes to workers in a project: its loaders, its datasets and the objects that they hold."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.names import Binding
from mpdata.migrate.analysis.sources import Project
from mpdata.report.findings import ERROR, WARNING

_DATASET = re.compile(r"Dataset|DataSet|DataPipe|ImageFolder|torchvision\.datasets\.")
_OTHER_BASE = re.compile(r"(?i)dict|list|tuple|mapping|module|sequential|enum|sampler|loader")
# A file with none of these has no dataset, nor a subclass that opens something.
_MAY_MATTER = (
    r"def __getitem__|class .*(Data[sSP]|ImageFolder)|IterableDataset|h5py|lmdb|VideoCapture"
    r"|self\.\w+ = (\w+\.)?(open|ZipFile|SoundFile)\("
)
_OPENS = r"h5py|lmdb|zipfile|tarfile|SoundFile|VideoCapture|np\.load|self\.\w+ = open\("
_INDEX = re.compile(r"i|ix|.*(idx|ind|index)|item")


class Loader(NamedTuple):
    call: Any
    workers: int | None  # None where the source does not tell
    is_ours: bool
    forks: bool

    @property
    def pickles(self) -> bool:
        """Whether plain pickle may have to send what it is given."""
        return self.workers != 0 and not self.is_ours and not self.forks


@dataclasses.dataclass
class Carried:
    """A class whose instances go to workers. ``dataset`` is itself, or the class that holds it."""

    cls: Any
    dataset: Any
    is_sure: bool
    is_protected: bool
    loaders: list[Loader]

    @property
    def severity(self) -> str:
        return ERROR if self.is_sure else WARNING

    def has_workers(self, least: int = 1) -> bool:
        """False only if every loader that it is seen to reach has fewer."""
        counts = [loader.workers for loader in self.loaders]
        return not counts or any(count is None or count >= least for count in counts)

    def held(self) -> Iterator[tuple[str, Binding, flow.Origin]]:
        """Each attribute, with each place that its value may come from."""
        return iter(_held(self.cls))


@names.remembered
def _held(cls: Any) -> list[tuple[str, Binding, flow.Origin]]:
    return [
        (attribute, binding, origin)
        for attribute, found in classes.attributes(cls).items()
        for binding in found
        for origin in flow.origins(binding.value, binding.steps)
    ]


@names.remembered
def as_loader(call: Any) -> Loader | None:
    """The call as a loader, if it makes one."""
    if not isinstance(call, ast.Call):
        return None
    name, cls = names.qualified(call.func), names.definition(call.func)
    kinds = classes.base_names(cls) if isinstance(cls, ast.ClassDef) else [name]
    if not any(kind.endswith("DataLoader") for kind in kinds):
        return None
    count = names.argument(call, "num_workers", 5)
    if count is None:
        counts = [n for given in call.keywords if given.arg is None for n in _counts(given.value)]
    else:
        counts = [count]
    known = {number for count in counts for number in _numbers(count)} or {0}
    workers = only if len(known) == 1 and isinstance(only := known.pop(), int) else None
    forks = "fork" in flow.texts(names.argument(call, "multiprocessing_context"))
    forks |= bool(re.search(r"set_start_method\(\s*.fork\b", call.source.code))  # type: ignore[attr-defined]
    return Loader(call, workers, any(kind.startswith("mpdata.") for kind in kinds), forks)


def _numbers(count: Any) -> list[Any]:
    found = [value for value in flow.values(count) if not isinstance(value, ast.alias)]
    return [value.value if isinstance(value, ast.Constant) else None for value in found] or [None]


def _counts(options: Any) -> list[Any]:
    """What ``**options`` may give as ``num_workers``. None stands for what the source hides."""
    found = flow.reaching(options) if isinstance(options, ast.Name) else []
    if not found or any(binding.inside or binding.steps for binding in found):
        return [None]
    if re.search(
        rf"\b{options.id}\.(update|setdefault)\(|\b{options.id} *\|=", options.source.code
    ):
        return [None]
    counts = []
    for table in (binding.value for binding in found):
        if isinstance(table, ast.Dict):
            keys, values = [getattr(key, "value", None) for key in table.keys], table.values
        elif isinstance(table, ast.Call) and names.dotted(table.func) == "dict" and not table.args:
            keys, values = [given.arg for given in table.keywords], names.arguments(table)
        else:
            return [None]
        if not all(isinstance(key, str) for key in keys):
            return [None]
        counts += [value for key, value in zip(keys, values, strict=True) if key == "num_workers"]
    return counts


def is_dataset(cls: Any) -> bool:
    return any(map(_DATASET.search, classes.base_names(cls)))


def is_decorated(cls: Any) -> bool:
    """Whether the class has mpdata's guarantees, by its base or by ``worker_safe``."""
    decorators = [node for current in classes.lineage(cls) for node in current.decorator_list]
    return any(names.is_mpdata(node, "worker_safe") for node in decorators) or any(
        name.startswith("mpdata.") for name in classes.base_names(cls)
    )


class Survey:
    """What every rule starts from."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.loaders = [
            found for call in self.calls(r"DataLoader|num_workers") if (found := as_loader(call))
        ]
        # The calls that make an instance, and the classes, that worker_safe is given.
        self.made_safe = {
            value
            for call in self.calls("worker_safe")
            if names.is_mpdata(call.func, "worker_safe") and call.args
            for value in [*flow.values(call.args[0]), names.definition(call.args[0])]
        }
        self.loaded: dict[Any, list[Loader]] = {}  # by the call that makes the dataset
        for loader in self.loaders:
            for value in flow.values(names.argument(loader.call, "dataset", 0)):
                if isinstance(value, ast.Call):
                    self.loaded.setdefault(value, []).append(loader)
        self.datasets = list(self._datasets())
        self.carried = list(self._with_parts())

    def calls(self, pattern: str) -> list[Any]:
        """Every call in the files that match."""
        return [c for source in self.project.mentioning(pattern) for c in source.nodes(ast.Call)]

    def is_safe(self, call: Any) -> bool:
        """Whether mpdata protects the dataset that this call makes."""
        loaders = [loader for loader in self.loaded.get(call, []) if loader.workers != 0]
        ours = bool(loaders) and all(loader.is_ours for loader in loaders)
        return ours or call in self.made_safe or names.qualified(call.func).startswith("mpdata.")

    def _datasets(self) -> Iterator[Carried]:
        made: dict[Any, list[Any]] = {}
        for call in dict.fromkeys([*self.loaded, *self.made_safe]):
            if isinstance(call, ast.Call):
                made.setdefault(names.definition(call.func), []).append(call)
        files = self.project.mentioning(_MAY_MATTER)
        files = [source for source in files if "class " in source.code]
        found = [cls for source in files for cls in source.nodes(ast.ClassDef)]
        found += [cls for cls in made if isinstance(cls, ast.ClassDef) and cls not in found]
        ancestors = {base for cls in made if cls in found for base in classes.lineage(cls)[1:]}
        for cls in found:
            calls = made.get(cls, [])
            if cls in ancestors and not calls:
                continue  # it is judged as part of the subclass that is loaded
            is_sure = bool(calls) or is_dataset(cls)
            getter = classes.methods(cls).get("__getitem__")
            if not is_sure:
                if not getter or any(map(_OTHER_BASE.search, classes.base_names(cls))):
                    continue
                index = getter[0].args.args[-1].arg if getter[0].args.args else ""
                is_sized = "__len__" in classes.methods(cls) and _INDEX.fullmatch(index)
                is_sure = bool(is_sized or _DATASET.search(cls.name))
                if not _DATASET.search(cls.name) and not re.search(_OPENS, cls.source.code):
                    continue
            is_safe = is_decorated(cls) or cls in self.made_safe
            is_safe |= bool(calls) and all(map(self.is_safe, calls))
            loaders = [loader for call in calls for loader in self.loaded.get(call, [])]
            yield Carried(cls, cls, is_sure, is_safe, loaders)

    def _with_parts(self) -> Iterator[Carried]:
        """The datasets, and the classes of their transforms, readers and configs."""
        found = list(self.datasets)
        for call in self.foreign_datasets():
            for cls in (cls for value in names.arguments(call) for cls in flow.instances(value)):
                found.append(Carried(cls, cls, True, self.is_safe(call), self.loaded.get(call, [])))
        seen, parts = {(item.cls, item.dataset) for item in found}, set()
        for item in found:
            for _, _, origin in item.held() if item.is_sure else ():
                maker = getattr(origin.node, "func", None)
                maker = maker or getattr(origin.node, "annotation", None)
                cls = names.definition(maker) if maker and not origin.steps else None
                if isinstance(cls, ast.ClassDef) and (cls, item.dataset) not in seen:
                    seen.add((cls, item.dataset))
                    parts.add(cls)
                    is_safe = item.is_protected or is_decorated(cls)
                    found.append(dataclasses.replace(item, cls=cls, is_protected=is_safe))
        # A class that only other datasets load is judged with them.
        return (i for i in found if i.cls not in parts or i.cls is not i.dataset or i.loaders)

    def foreign_datasets(self) -> list[Any]:
        """The calls that make a dataset of a class whose source is not at hand."""
        named = [
            c
            for c in self.calls(r"torchvision.*datasets")
            if ".datasets." in names.qualified(c.func)
        ]
        return [
            call
            for call in dict.fromkeys([*named, *self.loaded])
            if flow.called(call) is None and _DATASET.search(names.qualified(call.func))
        ]

    def callbacks(self) -> Iterator[tuple[Loader, str, Any]]:
        """What each loader with workers may get as ``collate_fn`` and ``worker_init_fn``."""
        for loader in self.loaders:
            for name in ("collate_fn", "worker_init_fn") if loader.workers != 0 else ():
                for value in flow.values(names.argument(loader.call, name)):
                    yield loader, name, value
