"""``mpdata.check``: why workers would fail on a live dataset, and what to do about it."""

import dataclasses
import functools
import multiprocessing
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from mpdata.diagnose.faults import CheckReport, Fault, findings, joined
from mpdata.diagnose.target import CheckTarget
from mpdata.diagnose.trial import comparisons, runs, sandbox
from mpdata.diagnose.trial.runs import Baseline, TrialEpoch
from mpdata.diagnose.trial.sandbox import Outcome
from mpdata.errors import ArgumentError, TransferError
from mpdata.process.culprits import Explanation
from mpdata.report.findings import ERROR, NOTE, WARNING

T = TypeVar("T")
TIMEOUT = 60


def check(
    dataset_or_loader: Any,
    *,
    start_methods: Sequence[str] | str | None = None,
    timeout: float = TIMEOUT,
) -> CheckReport:
    """Inspect a dataset or loader, try it in real workers, and report what would go wrong.

    A dataset is checked under the stock ``DataLoader``, and a loader as it is set up. All reading
    is done on a copy in another process, so the dataset and the random generators stay as they
    were. The report prints as its findings, and is true when none is an error::

        assert mpdata.check(dataset)

    Args:
        start_methods: Which to try. The default is the loader's ``multiprocessing_context`` if
            it has one, else every method of this platform.
        timeout: Seconds to wait for workers to start, or for one batch, before it is a hang.
    """
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if multiprocessing.current_process().daemon:
        raise ArgumentError("check starts workers, so call it outside any worker or pool.")
    return examine(CheckTarget(dataset_or_loader, start_methods), timeout)


def examine(target: CheckTarget, timeout: float) -> CheckReport:
    faults = list(_unguarded(target))
    try:
        (alone,) = sandbox.run(target, [runs.without_workers], timeout)
    except TransferError as error:  # The sandbox gets a pickled copy where it cannot be forked.
        return _report(target, [*faults, _not_copied(target, error)])
    faults += _all(Fault, alone)
    stopped = list(_stopped(alone, "With no workers, the read", timeout))
    base = next(iter(_all(Baseline, alone)), None)
    if base is None or not base.is_usable:
        return _report(target, faults, base, always=stopped)

    methods = [method for method in target.methods if method == "fork" or base.is_picklable]
    works = [functools.partial(runs.with_workers, method, base) for method in methods]
    outcomes = sandbox.run(target, works, timeout)
    unstable = _unstable(target, base, outcomes, timeout)
    for method, outcome in zip(methods, outcomes, strict=True):
        found = _judge(target, base, outcome, unstable, timeout)
        faults += (dataclasses.replace(fault, methods=(method,)) for fault in found)
    if unstable:
        parts = joined([*sorted(unstable)[:3], *["more"] * (len(unstable) > 3)])
        message = f"Not compared, since no global seed makes two reads agree: {parts}"
        faults.append(Fault("MP220", "dataset", message, NOTE))
    return _report(target, faults, base, tuple(methods))


def _all(cls: type[T], outcome: Outcome) -> list[T]:
    return [result for result in outcome.results if isinstance(result, cls)]


def _unguarded(target: CheckTarget) -> Iterator[Fault]:
    if target.unguarded_at and target.pickling and not target.is_cured:
        message = "This line runs outside any main guard, and each new worker would run it again"
        # With a dataset alone, nothing shows that the script starts workers here.
        severity = ERROR if target.has_loader else WARNING
        place = target.unguarded_at
        yield Fault("MP205", "__main__", message, severity, target.pickling, place=place)


def _not_copied(target: CheckTarget, error: TransferError) -> Fault:
    # An error about no value in particular, such as a full disk, has no explanation.
    headline, _, advice = str(error).partition("\n")
    general = Explanation("dataset", headline.rstrip("."), advice)
    path, problem, fix = getattr(error, "explanation", general)
    where, message = path.removeprefix("loader."), problem.removeprefix("loader.")
    return Fault("MP203", where, message, methods=target.methods, fix=fix)


def _stopped(outcome: Outcome, who: str, timeout: float) -> Iterator[Fault]:
    if outcome.hung:
        message = f"{who} gave nothing for {timeout:g} seconds"
        yield Fault("MP213", "dataset", message, detail=outcome.stack)
    elif outcome.died:
        yield Fault("MP214", "dataset", f"{who} {outcome.died}", detail=outcome.stack)


def _unstable(
    target: CheckTarget, base: Baseline, outcomes: list[Outcome], timeout: float
) -> set[str]:
    """The parts of an item that vary without workers too, so that a difference proves nothing."""
    if target.is_iterable:
        return set()
    unstable = set(comparisons.differences(base, base.passes))
    passes = [done for outcome in outcomes for done in _all(TrialEpoch, outcome)]
    if comparisons.differences(base, passes).keys() - unstable:
        (again,) = sandbox.run(target, [functools.partial(runs.reread, base)], timeout)
        unstable.update(comparisons.differences(base, _all(TrialEpoch, again)))
    return unstable


def _judge(
    target: CheckTarget, base: Baseline, outcome: Outcome, unstable: set[str], timeout: float
) -> Iterator[Fault]:
    passes = _all(TrialEpoch, outcome)
    yield from _all(Fault, outcome)
    yield from _stopped(outcome, "A worker" if outcome.hung else "The workers' parent", timeout)
    yield from [step.unsendable for done in passes for step in done.steps if step.unsendable][:1]
    yield from comparisons.repeated_draws(target, base, passes)
    if target.is_iterable:
        yield from comparisons.wrong_rows(target, base, passes)
    else:
        yield from comparisons.wrong_items(target, base, passes, unstable)


def _report(
    target: CheckTarget,
    faults: list[Fault],
    base: Baseline | None = None,
    tried: tuple[str, ...] = (),
    always: Sequence[Fault] = (),
) -> CheckReport:
    if target.workers == 0:
        faults = [_if_workers_were_on(fault) for fault in faults]
    pickled = base.pickle_bytes if base and base.is_picklable else None
    shared = base.shared_memory_bytes if base else None
    return CheckReport(findings([*faults, *always], target.place()), tried, pickled, shared)


def _if_workers_were_on(fault: Fault) -> Fault:
    """A loader with no workers has no error that only workers would meet."""
    if fault.severity != ERROR or fault.code == "MP200":
        return fault
    message = f"Once num_workers is above 0: {fault.message}"
    return dataclasses.replace(fault, severity=WARNING, message=message)
