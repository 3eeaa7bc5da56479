"""A class whose instances go to workers, and what the source shows about how they get there."""

import ast
import dataclasses

from mpdata.migrate.analysis import classes, nodes
from mpdata.migrate.analysis.loaders import Loader
from mpdata.report.findings import ERROR, NOTE, WARNING


@dataclasses.dataclass
class WorkerClass:
    """A class whose instances go to workers. ``dataset`` is itself, or the class that holds it."""

    cls: ast.ClassDef
    dataset: ast.ClassDef
    is_sure: bool  # False if it only looks like a dataset
    is_protected: bool  # by mpdata's loader, its base classes or worker_safe
    loaders: list[Loader]
    # These three describe an object that a dataset holds.
    made_by: frozenset[ast.AST] = frozenset()  # the calls that make it
    called_early: frozenset[str] = frozenset()  # its methods that the holder's __init__ calls
    is_left_behind: bool = False  # whether a holder decides for itself what is pickled

    @property
    def severity(self) -> str:
        """That of a fault in the class: a note if it may be no dataset, or it has no workers."""
        return ERROR if self.is_sure and self.has_workers() else NOTE

    @property
    def severity_of_risk(self) -> str:
        """That of a fault which also needs something that the source does not show."""
        return WARNING if self.severity == ERROR else NOTE

    @property
    def pickles_itself(self) -> bool:
        return self.is_left_behind or classes.pickles_itself(self.cls)

    @property
    def init_code(self) -> list[nodes.Function]:
        """The functions that have run by the time that the dataset is built."""
        if not self.called_early:
            return classes.init_code(self.cls)
        return classes.init_code(self.cls) + classes.reachable(self.cls, *self.called_early)

    def has_workers(self, least: int = 1) -> bool:
        """False only if all its known loaders have fewer than ``least`` workers."""
        counts = [loader.workers for loader in self.loaders]
        return not counts or any(count is None or count >= least for count in counts)

    def has_init_hook(self) -> bool:
        return any(nodes.argument(loader.call, "worker_init_fn") for loader in self.loaders)
