"""The faults that the check of a live dataset can find, and the report that lists them."""

import dataclasses
from collections.abc import Iterable

from mpdata.report.findings import ERROR, SEVERITIES, Finding, by_severity

# The usual fix for each code. docs/check.md says what each one is.
FIXES = {
    "MP200": "Make it work with num_workers=0 first.",
    "MP201": (
        "Use mpdata.DataLoader, call mpdata.worker_safe(dataset), "
        "or open it with mpdata.lazy(opener, path)."
    ),
    "MP202": "Use mpdata.DataLoader, or define it at the top level of a module.",
    "MP203": "Create it where it is used, or wrap what makes it: mpdata.lazy(opener, *args).",
    "MP204": (
        "Use mpdata.DataLoader, or call mpdata.worker_safe(dataset). "
        "Raise AttributeError for a missing name to cure deepcopy and hasattr too."
    ),
    "MP205": (
        'Move the work under if __name__ == "__main__", as mpdata migrate does, '
        "or use mpdata.DataLoader."
    ),
    "MP206": "Keep on the dataset all that an item depends on, and open files with mpdata.lazy.",
    "MP207": (
        "Use mpdata.DataLoader(..., reseed=True), or draw from the global generators, which torch "
        "seeds for each worker and epoch, or from self.rng(index) of an mpdata.LazyFileDataset."
    ),
    "MP208": (
        "Derive from mpdata.LazyFileDataset and use its set_epoch and rng, keep the epoch in a "
        "shared tensor, or leave persistent_workers off."
    ),
    "MP209": (
        "In __iter__, take info = torch.utils.data.get_worker_info() and, unless it is None, "
        "yield itertools.islice(rows, info.id, None, info.num_workers)."
    ),
    "MP210": "Return CPU tensors or numpy arrays, and move the batch in the training loop.",
    "MP211": "Return detached tensors, arrays and plain values; mpdata.to_plain converts tensors.",
    "MP212": "Start from the last line of that traceback.",
    "MP213": (
        "Open what that line waits for in each worker, with mpdata.lazy(opener, *args). "
        "If it is only slow, raise timeout."
    ),
    "MP214": (
        "If a library crashed on an object from the parent, make that object with mpdata.lazy. "
        "SIGKILL usually means too little memory."
    ),
    "MP215": "Keep the rows in mpdata.Records, which all workers share, or in a numpy array.",
    "MP216": "Keep paths and read on demand, or keep the data in tensors or mpdata.Records.",
    "MP217": (
        "Use mpdata.DataLoader, which needs no /dev/shm, or enlarge it: docker run --shm-size."
    ),
    "MP218": "Use mpdata.DataLoader, or clone the tensors that you keep.",
    "MP219": (
        "To evaluate, pass sampler=range(rank, len(dataset), world_size), and add up sums and "
        "counts over the ranks."
    ),
    "MP220": "Nothing, if you expect this.",
}


@dataclasses.dataclass(frozen=True)
class Symptom:
    """What one inspection or trial saw. Equal ones from several start methods make one finding."""

    code: str
    where: str
    message: str
    severity: str = ERROR
    methods: tuple[str, ...] = ()
    detail: str = ""  # a stack, shown under the message
    fix: str = ""
    place: tuple[str, int] | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class CheckReport:
    """The result of ``mpdata.check``. It prints as its findings, and is true if none is an error.

    Attributes:
        findings: The problems, with errors first. Each has a ``code``, a ``severity``, the
            attribute path ``where``, a ``message`` and a ``fix``. It also has a ``file`` and a
            ``line``, which are None if they are not known.
        tried: The start methods under which real workers were started.
        pickle_bytes: The size of what each spawned worker is sent, or None if the dataset could
            not be pickled.
        shared_memory_bytes: The shared memory that torch's loader needs for its batches in
            flight, or None if that was not measured.

    Example:
        >>> report = mpdata.check([1, 2, lambda: 3], start_methods="spawn")
        >>> finding = report.findings[0]
        >>> finding.code, finding.severity, finding.where
        ('MP202', 'error', 'dataset[2]')
        >>> report.tried
        ()
    """

    findings: list[Finding]
    tried: tuple[str, ...] = ()
    pickle_bytes: int | None = None
    shared_memory_bytes: int | None = None

    @property
    def ok(self) -> bool:
        """Whether no finding is an error. Warnings and notes do not count.

        Example:
            >>> mpdata.check([1, 2, lambda: 3], start_methods="spawn").ok
            False
        """
        return all(finding.severity != ERROR for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        tried = f"Tried under {joined(self.tried)}." if self.tried else "No worker was started."
        summary = f"{by_severity(self.findings) or 'No findings'}. {tried}"
        return "\n".join([*map(str, self.findings), summary])

    def __repr__(self) -> str:
        # pytest keeps only the two ends of a long repr, so the first line gives the gist.
        gist = "; ".join(f"{finding.code} {finding.where}" for finding in self.findings)
        return f"{gist}\n{self}" if gist else str(self)


def findings(symptoms: Iterable[Symptom], place: tuple[str, int] | None) -> list[Finding]:
    """Merge equal symptoms into one finding, which lists the start methods that showed it."""
    groups: dict[tuple[str, ...], list[Symptom]] = {}
    for symptom in symptoms:
        key = symptom.code, symptom.where, symptom.message, symptom.severity
        groups.setdefault(key, []).append(symptom)
    found = []
    for first, *others in groups.values():
        methods = sorted({method for symptom in (first, *others) for method in symptom.methods})
        message = first.message + (f" (under {joined(methods)})." if methods else ".")
        message = f"{message}\n{first.detail}".rstrip()
        file, line = first.place or place or (None, None)
        fix = first.fix or FIXES[first.code]
        found.append(Finding(first.code, first.severity, first.where, message, fix, file, line))
    return sorted(found, key=lambda f: (SEVERITIES.index(f.severity), f.code))


def joined(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def megabytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MB"
