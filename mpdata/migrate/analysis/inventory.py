"""What goes to workers in a project: its loaders, its datasets and the objects that they hold."""

import ast
import dataclasses
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import calls, classes, flow, names, nodes
from mpdata.migrate.analysis.loaders import Loader, as_loader
from mpdata.migrate.analysis.project import Project
from mpdata.migrate.analysis.sources import Source
from mpdata.migrate.analysis.worker_class import WorkerClass
from mpdata.report.findings import NOTE

_DATASET = re.compile(r"Dataset|DataSet|DataPipe|ImageFolder|torchvision\.datasets\.")
_OF_DATASETS = re.compile(r"Data[sS]ets?(Sequence|Stream|List|Dict|Collection|Catalog|Registry)$")
_OTHER_BASE = re.compile(r"(?i)dict|list|tuple|mapping|module|sequential|enum|sampler|loader")
# A file with none of these has no dataset, and no subclass that opens a handle.
_DATASET_HINTS = (
    r"def __getitem__|class .*(Data[sSP]|ImageFolder)|IterableDataset|h5py|lmdb|VideoCapture"
    r"|self\.\w+ = (\w+\.)?(open|ZipFile|SoundFile)\("
)
_HANDLE_HINTS = r"h5py|lmdb|zipfile|tarfile|SoundFile|VideoCapture|np\.load|self\.\w+ = open\("
_INDEX = re.compile(r"(i|ix|.*(idx|ind|index)|item)$")


def _is_protected(cls: ast.ClassDef) -> bool:
    """Whether the class has mpdata's guarantees, by its base or by ``worker_safe``."""
    decorators = [node for current in classes.hierarchy(cls) for node in current.decorator_list]
    is_decorated = any(names.is_mpdata(node, "worker_safe") for node in decorators)
    return is_decorated or any(name.startswith("mpdata.") for name in classes.base_names(cls))


def _member(use: ast.AST) -> str:
    """The method or property that this use of an object runs, or ""."""
    outer = nodes.parent(use)
    if isinstance(outer, ast.Subscript) and outer.value is use and nodes.is_read(outer):
        return "__getitem__"
    return "__len__" if nodes.called_name(outer) == "len" else getattr(outer, "attr", "")


class Inventory:
    """The loaders, datasets and other classes that go to workers. Every rule starts from it."""

    def __init__(self, project: Project) -> None:
        self.project = project
        found = project.nodes(ast.Call, r"DataLoader|num_workers")
        loaders = [loader for loader in map(as_loader, found) if loader]
        # With no loader in sight, the user is asking about the datasets themselves.
        self.assumes_workers = not loaders
        self.loaders = [x for x in loaders if x.workers != 0 or not nodes.source(x.call).is_test]
        self._loaders_in: dict[Source, list[Loader]] = {}
        for loader in self.loaders:
            self._loaders_in.setdefault(nodes.source(loader.call), []).append(loader)
        self._held: dict[tuple[object, ...], list[flow.AttributeValue]] = {}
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
        found = project.nodes(ast.Call, r"torchvision.*datasets")
        named = [call for call in found if ".datasets." in names.qualified(call.func)]
        self.library_datasets = [
            call
            for call in dict.fromkeys([*named, *self.loaders_of])
            if _DATASET.search(names.qualified(call.func)) and calls.called(call) is None
            if call in self.loaders_of or not nodes.source(call).is_test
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

    def severity_if_loaded(self, entry: WorkerClass) -> str:
        """The severity of a fault under every start method, which working code cannot have.

        Such a class is probably read with no workers, unless a loader is seen to give it some.
        """
        return entry.severity if entry.loaders or self.assumes_workers else NOTE

    def held(self, entry: WorkerClass) -> list[flow.AttributeValue]:
        """What the instances that go to workers may have in their attributes."""
        key = entry.cls, entry.made_by, entry.has_workers()
        if key not in self._held:
            found = flow.attribute_values(entry.cls)
            passing = {call for _, _, origin in found for call in origin.passed_by}
            others = {call for call in passing if self._is_unrelated(entry, call)}
            self._held[key] = [value for value in found if others.isdisjoint(value[2].passed_by)]
        return self._held[key]

    def applies(self, entry: WorkerClass, origin: flow.Origin) -> bool:
        """Whether the value reaches these instances, and not only others of their class."""
        return not any(self._is_unrelated(entry, call) for call in origin.passed_by)

    def _is_unrelated(self, entry: WorkerClass, call: ast.Call) -> bool:
        if call in entry.made_by:
            return False
        if (maker := classes.owner(call)) and nodes.scope(call) in classes.per_item_code(maker):
            return bool(classes.instantiated(call))  # What a worker makes is never sent to one.
        lineage = classes.hierarchy(entry.cls)
        if any(f.name == "__init__" and nodes.scope(f) in lineage for f in calls.entered(call)):
            made = classes.instantiated(call)
            heir = made or classes.owner(call)  # The call may be super().__init__(...).
            is_other = heir and (entry.made_by or entry.cls not in classes.hierarchy(heir))
            if is_other and (made or heir not in lineage):
                return True
        loaders = self.loaders_of.get(call) or self._loaders_near(call)
        if loaders and all(loader.workers == 0 for loader in loaders):
            return entry.has_workers()
        is_fixture = nodes.source(call).is_test and not nodes.source(entry.cls).is_test
        own = [x for x in self.loaders_of.get(call, []) if nodes.source(x.call).is_test]
        return is_fixture and not own

    def _loaders_near(self, call: ast.Call) -> list[Loader]:
        """An object that is not followed to a loader is taken to go to those in its own file."""
        return self._loaders_in.get(nodes.source(call), []) if classes.instantiated(call) else []

    def _idle_loaders(self, cls: ast.ClassDef) -> list[Loader]:
        """The loaders near each call that makes an instance, if none of them has workers."""
        found = [call for init in classes.resolve(cls, "__init__") for call in calls.callers(init)]
        near = [self._loaders_near(call) for call in found if classes.instantiated(call) is cls]
        loaders = [loader for group in near for loader in group]
        return loaders if all(near) and all(loader.workers == 0 for loader in loaders) else []

    def _datasets(self) -> Iterator[WorkerClass]:
        made: dict[ast.ClassDef, list[ast.Call]] = {}
        for call in dict.fromkeys([*self.loaders_of, *self._made_safe]):
            if isinstance(call, ast.Call) and (cls := classes.instantiated(call)):
                made.setdefault(cls, []).append(call)
        files = [file for file in self.project.mentioning(_DATASET_HINTS) if "class " in file.code]
        found = [cls for source in files for cls in source.nodes(ast.ClassDef)]
        found = list(dict.fromkeys([*found, *made]))
        bases = {base for cls in made for base in classes.hierarchy(cls)[1:]}
        for cls in found:
            makers = made.get(cls, [])
            if not makers and (cls in bases or nodes.source(cls).is_test):
                continue  # it is checked as part of the subclass that is loaded, or is a fixture
            is_sure = bool(makers) or self._is_dataset(cls)
            if is_sure is None:
                continue
            is_safe = _is_protected(cls) or cls in self._made_safe
            is_safe |= bool(makers) and all(map(self.is_safe, makers))
            loaders = [loader for call in makers for loader in self.loaders_of.get(call, [])]
            yield WorkerClass(cls, cls, is_sure, is_safe, loaders or self._idle_loaders(cls))

    def _is_dataset(self, cls: ast.ClassDef) -> bool | None:
        """True if it is a dataset, False if it may be one, and None if it is not."""
        own = [current.name for current in classes.hierarchy(cls)]
        if any(map(_DATASET.search, classes.library_bases(cls))):
            return True
        getter = classes.resolve(cls, "__getitem__")
        if not getter or any(map(_OTHER_BASE.search, classes.base_names(cls))):
            return None
        if named := list(filter(_DATASET.search, own)):
            return not all(map(_OF_DATASETS.search, named))  # Its items may be whole datasets.
        if not re.search(_HANDLE_HINTS, nodes.source(cls).code):
            return None
        # Readers of videos and tables have the same two methods, so these alone are no proof.
        index = getter[0].args.args[-1].arg if getter[0].args.args else ""
        return self.assumes_workers and bool(
            _INDEX.match(index) and classes.resolve(cls, "__len__")
        )

    def _datasets_and_parts(self) -> Iterator[WorkerClass]:
        """The datasets, and the classes of their transforms, readers and configs."""
        found = list(self.datasets)
        for call in self.library_datasets:
            loaders = self.loaders_of.get(call, [])
            for value in flow.values(*nodes.arguments(call)):
                if cls := classes.instantiated(value):
                    is_safe, made_by = self.is_safe(call), frozenset([value])
                    found.append(WorkerClass(cls, cls, True, is_safe, loaders, made_by))
        seen, parts = {(entry.cls, entry.dataset) for entry in found}, set()
        for entry in found:
            for part in self._parts(entry) if entry.is_sure else ():
                if (part.cls, part.dataset) not in seen:
                    seen.add((part.cls, part.dataset))
                    parts.add(part.cls)
                    found.append(part)
        # A class that only other datasets load is checked as a part of them.
        return (i for i in found if i.cls not in parts or i.cls is not i.dataset or i.loaders)

    def _parts(self, entry: WorkerClass) -> Iterator[WorkerClass]:
        """The objects in the attributes, if the source of their classes is available."""
        places: dict[ast.ClassDef, dict[ast.AST, set[str]]] = {}
        built: set[ast.ClassDef] = set()  # Any other is there only if some method is called.
        init_code = entry.init_code
        per_item = classes.per_item_code(entry.cls)
        for attribute, binding, (node, steps, *_) in self.held(entry):
            maker = getattr(node, "func", None) or getattr(node, "annotation", None)
            part = names.definition(maker) if maker and not steps else None
            if isinstance(part, ast.ClassDef) and nodes.scope(binding.target) not in per_item:
                built |= {part} if nodes.scope(binding.target) in init_code else set()
                places.setdefault(part, {}).setdefault(node, set()).add(attribute)
        for part, makers in places.items():
            uses = [
                u for name in set().union(*makers.values()) for u in classes.uses(entry.cls, name)
            ]
            yield dataclasses.replace(
                entry,
                cls=part,
                is_sure=part in built,
                is_protected=entry.is_protected or _is_protected(part),
                made_by=frozenset(maker for maker in makers if isinstance(maker, ast.Call)),
                called_early=frozenset(_member(u) for u in uses if nodes.scope(u) in init_code),
                is_left_behind=entry.pickles_itself,
            )

    def callbacks(self) -> Iterator[tuple[Loader, str, ast.AST]]:
        """What each loader with workers may get as ``collate_fn`` and ``worker_init_fn``."""
        for loader in self.loaders:
            for name in ("collate_fn", "worker_init_fn") if loader.workers != 0 else ():
                for value in flow.values(nodes.argument(loader.call, name)):
                    yield loader, name, value
