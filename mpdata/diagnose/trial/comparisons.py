"""Compare what workers gave with what the dataset gives without them."""

import collections
from collections.abc import Iterator

from mpdata.datasets.base import LazyFileDataset
from mpdata.diagnose.faults import Symptom
from mpdata.diagnose.target import CheckTarget
from mpdata.diagnose.trial.fingerprints import GLOBAL_GENERATORS, digest
from mpdata.diagnose.trial.probe import Step
from mpdata.diagnose.trial.runs import WORKERS, Baseline, TrialEpoch
from mpdata.process.definitions import PROCESS_AWARE
from mpdata.report.findings import ERROR, WARNING


def differences(base: Baseline, passes: list[TrialEpoch]) -> dict[str, tuple[str, str]]:
    """For each part of an item that differs from the first read: its two values."""
    found: dict[str, tuple[str, str]] = {}
    truth = base.passes[0].steps if base.passes else []
    for step in (s for done in passes for s in done.steps if s.number < len(truth)):
        for expected, got in zip(truth[step.number].items, step.items, strict=False):
            for path in [*expected, *got]:
                if expected.get(path) != got.get(path):
                    found.setdefault(path, (expected.get(path, "absent"), got.get(path, "absent")))
    return found


def wrong_items(
    target: CheckTarget, base: Baseline, passes: list[TrialEpoch], unstable: set[str]
) -> Iterator[Symptom]:
    wrong = {path: pair for path, pair in differences(base, passes).items() if path not in unstable}
    if wrong:
        path, (expected, got) = next(iter(wrong.items()))
        detail = f"For example {got}, and {expected} without workers."
        yield _with_cause(target, base, passes, f"{path} differs in workers", detail)


def _with_cause(
    target: CheckTarget, base: Baseline, passes: list[TrialEpoch], message: str, detail: str = ""
) -> Symptom:
    if (changed := changed_setting(base, passes)) is not None:
        name, ours, theirs = changed
        theirs = "differs" if theirs == ours else theirs
        message += f": {name} is {ours} here and {theirs} there"
        fix = f"Pass {name} to the dataset and keep it on self. A worker imports its module anew."
        if name.startswith(("torch.", "PIL.")):
            fix = "Set it in worker_init_fn, or use mpdata.DataLoader, which passes it on."
        return Symptom("MP206", name, message, fix=fix)
    if target.worker_init_fn is not None or base.names_used & PROCESS_AWARE:
        message += ", which may be meant, since the code asks which process it is in"
        return Symptom("MP206", "dataset", message, WARNING, detail=detail)
    return Symptom("MP206", "dataset", message, detail=detail)


def changed_setting(base: Baseline, passes: list[TrialEpoch]) -> tuple[str, str, str] | None:
    """A global that the first workers found with another value than the parent has."""
    ours = base.passes[0].steps[0].settings if base.passes else {}
    for step in passes[0].steps if passes else ():
        for name, theirs in step.settings.items():
            if ours.get(name, theirs)[0] != theirs[0]:
                return name, ours[name][1], theirs[1]
    return None


def repeated_draws(
    target: CheckTarget, base: Baseline, passes: list[TrialEpoch]
) -> Iterator[Symptom]:
    """Generators that pass through the same states in two workers, or in two epochs.

    States are compared rather than items, which can be equal by chance, or differ through
    another generator.
    """
    runs = [[_states(done, worker) for worker in range(WORKERS)] for done in passes]
    alone = [_states(done, -1) for done in base.passes[:2]]
    for path in runs[0][0] if runs else ():
        is_global = path in GLOBAL_GENERATORS
        # A generator that is reseeded for each item is meant to repeat, even without workers.
        if not is_global and alone and alone[0][path] & alone[1][path]:
            continue
        # An iterable dataset's workers may need equal generators, to shuffle before they shard.
        is_copied = not target.is_iterable and any(a[path] & b[path] for a, b in runs)
        by_worker = is_copied and target.workers != 1
        by_epoch = is_copied or (len(runs) > 1 and bool(runs[0][0][path] & runs[1][0][path]))
        by_epoch = by_epoch and not target.is_persistent
        if by_worker or by_epoch:
            when = "worker" if by_worker else "epoch"
            severity = ERROR if by_worker else WARNING
            if is_global:
                message = f"{path} is seeded the same in every {when}, so its draws repeat"
                fix = "Leave the seeding to torch, or seed from torch.initial_seed() % 2**32."
                yield Symptom("MP207", "loader.worker_init_fn", message, severity, fix=fix)
            else:
                message = f"{path} is a random generator that gives the same draws in every {when}"
                yield Symptom("MP207", path, message, severity)


def _states(done: TrialEpoch, worker: int) -> dict[str, set[str | None]]:
    states: dict[str, set[str | None]] = collections.defaultdict(set)
    steps = [step for step in done.steps if step.worker == worker]
    for step in steps:
        for path, state in step.drawn.items():
            # The probe reseeds the global generators, so only their initial states are compared.
            states[path].add(steps[0].seeds.get(path, state))
    return states


def wrong_rows(target: CheckTarget, base: Baseline, passes: list[TrialEpoch]) -> Iterator[Symptom]:
    """An iterable dataset's workers must give each row once between them."""
    if not base.passes:
        return
    first, _, reseeded = base.passes
    rows = _rows(first.steps)
    is_fixed = collections.Counter(rows) == collections.Counter(_rows(reseeded.steps))
    severity = WARNING if target.workers == 1 else ERROR
    for done in passes:
        got = _rows(done.steps)
        if first.is_complete and len(rows) == len(_rows(reseeded.steps)):
            if len(got) != len(rows):
                count = f"{len(got):,}" if done.is_complete else f"over {len(got):,}"
                message = f"dataset gives {len(rows):,} rows alone and {count} in {WORKERS} workers"
                if len(got) == WORKERS * len(rows):
                    message += ": every worker gives every row"
                # A stream that packs or batches its share has a remainder in each worker.
                is_remainder = abs(len(got) - len(rows)) < min(WORKERS, len(rows))
                yield Symptom("MP209", "dataset", message, WARNING if is_remainder else severity)
            elif is_fixed and sorted(got) != sorted(rows):
                yield _with_cause(target, base, passes, "The rows differ in workers")
        elif _is_repeated(base, done):
            message = "Every worker gives the same rows of dataset"
            if not is_fixed and not _steady_parts(first, reseeded):
                message += ", or rows that differ only by chance"
                severity = ERROR if severity == ERROR and _is_sized(target) else WARNING
            yield Symptom("MP209", "dataset", message, severity)


def _is_repeated(base: Baseline, done: TrialEpoch) -> bool:
    parts = _steady_parts(*base.passes[:2])
    shares = [_rows([s for s in done.steps if s.worker == n], parts) for n in range(WORKERS)]
    shortest = min(map(len, shares))
    return len(set(shares[0][:shortest])) > 1 and shares[0][:shortest] == shares[1][:shortest]


def _steady_parts(one: TrialEpoch, other: TrialEpoch) -> set[str]:
    """The parts that tell one row from another, and are the same in both passes."""
    columns: list[dict[str, list[str]]] = [collections.defaultdict(list) for _ in range(2)]
    for column, done in zip(columns, (one, other), strict=True):
        for path, value in (leaf for s in done.steps for item in s.items for leaf in item.items()):
            column[path].append(value)
    return {p for p, values in columns[0].items() if values == columns[1][p] and len({*values}) > 1}


def _is_sized(target: CheckTarget) -> bool:
    method = getattr(type(target.dataset), "__len__", None)
    return method is not None and method is not LazyFileDataset.__len__


def _rows(steps: list[Step], parts: set[str] | None = None) -> list[str]:
    return [
        digest(sorted(leaf for leaf in item.items() if parts is None or leaf[0] in parts))
        for step in steps
        for item in step.items
    ]
