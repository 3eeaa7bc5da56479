"""``mpdata.check``: why workers would fail on a live dataset, and what to do about it."""

import dataclasses
import functools
import itertools
import multiprocessing
import numbers
from collections.abc import Iterator, Sequence

from mpdata.diagnose.faults import CheckReport, Symptom, findings, joined
from mpdata.diagnose.target import CheckTarget
from mpdata.diagnose.trial import comparisons, runs, sandbox
from mpdata.diagnose.trial.runs import Baseline, TrialEpoch
from mpdata.diagnose.trial.sandbox import Outcome
from mpdata.errors import ArgumentError, TransferError
from mpdata.loader.shared_handles import HANDLE_FIX, shared_handles
from mpdata.process.culprits import Explanation
from mpdata.report.findings import ERROR, NOTE, WARNING

TIMEOUT = 60


def check(
    dataset_or_loader: object,
    *,
    start_methods: Sequence[str] | str | None = None,
    timeout: float = TIMEOUT,
) -> CheckReport:
    """Test a dataset or a loader in real workers, and report what would go wrong.

    A dataset is tested under torch's ``DataLoader``, and a loader is tested with its own
    settings. All reading is done on a copy in another process, so your dataset and the random
    generators stay as they were. In a test suite, write ``assert mpdata.check(dataset)``.

    Args:
        dataset_or_loader: A ``DataLoader``, an ``IterableDataset``, or any object with
            ``__getitem__`` and ``__len__``.
        start_methods: The start method or methods to try, from ``"fork"``, ``"forkserver"`` and
            ``"spawn"``. The default is the loader's ``multiprocessing_context`` if it has one,
            and otherwise every method of this platform.
        timeout: The seconds to wait for workers to start, or for one batch, before reporting a
            hang.

    Returns:
        A ``CheckReport``. It prints as a list of findings, each with a fix, and it is true if
        none of them is an error. A dataset that fails, hangs or crashes gives a finding, and not
        an exception.

    Raises:
        ArgumentError: The object is neither a dataset nor a loader, a start method does not exist
            on this platform, ``timeout`` is not positive, or the call is made inside a worker.

    Example:
        >>> class Doubled(torch.utils.data.Dataset):
        ...     def __init__(self):
        ...         self.transform = lambda x: 2 * x
        ...
        ...     def __len__(self):
        ...         return 8
        ...
        ...     def __getitem__(self, index):
        ...         return self.transform(index)
        >>> report = mpdata.check(Doubled(), start_methods="spawn")
        >>> report.ok
        False
        >>> "dataset.transform" in [finding.where for finding in report.findings]
        True
    """
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if multiprocessing.current_process().daemon:
        raise ArgumentError("check starts workers, so call it outside any worker or pool.")
    return examine(CheckTarget(dataset_or_loader, start_methods), timeout)


def examine(target: CheckTarget, timeout: float) -> CheckReport:
    if target.uses_threads:
        return _examine_for_threads(target, timeout)
    symptoms = list(_unguarded(target))
    try:
        (baseline_run,) = sandbox.run(target, [runs.without_workers], timeout)
    except TransferError as error:  # The sandbox gets a pickled copy where it cannot be forked.
        return _report(target, [*symptoms, _not_copied(target, error)])
    symptoms += baseline_run.of_type(Symptom)
    stopped = list(_stopped(baseline_run, "With no workers, the read", timeout))
    base = next(iter(baseline_run.of_type(Baseline)), None)
    if base is None or not base.is_usable:
        return _report(target, symptoms, base, always=stopped)

    methods = [method for method in target.methods if method == "fork" or base.is_picklable]
    tasks = [functools.partial(runs.with_workers, method, base) for method in methods]
    outcomes = sandbox.run(target, tasks, timeout)
    unstable = _unstable_parts(target, base, outcomes, timeout)
    for method, outcome in zip(methods, outcomes, strict=True):
        found = _worker_symptoms(target, base, outcome, unstable, timeout)
        symptoms += (dataclasses.replace(symptom, methods=(method,)) for symptom in found)
    if unstable:
        parts = joined([*sorted(unstable)[:3], *["more"] * (len(unstable) > 3)])
        message = f"Not compared, since no global seed makes two reads agree: {parts}"
        symptoms.append(Symptom("MP220", "dataset", message, NOTE))
    return _report(target, symptoms, base, tuple(methods))


def _examine_for_threads(target: CheckTarget, timeout: float) -> CheckReport:
    """Threads pickle nothing and share everything, so most faults of processes do not apply."""
    shared = itertools.islice(shared_handles(target.dataset, target.collate_fn), 1)
    symptoms = [Symptom("MP201", path, problem, fix=HANDLE_FIX) for path, problem in shared]
    message = "The workers are threads, and the dataset's own code was not tried for races"
    try:
        (run,) = sandbox.run(target, [runs.without_workers], timeout)
    except TransferError:
        message = "The workers are threads, and no item was read, since no copy could be made"
    else:
        symptoms += (s for s in run.of_type(Symptom) if s.code in ("MP200", "MP219", "MP220"))
        symptoms += _stopped(run, "With no workers, the read", timeout)
    return _report(target, [*symptoms, Symptom("MP220", "dataset", message, NOTE)])


def _unguarded(target: CheckTarget) -> Iterator[Symptom]:
    if target.unguarded_at and target.pickling and not target.uses_mpdata_loader:
        message = "This line runs outside any main guard, and each new worker would run it again"
        # With a dataset baseline_run, nothing shows that the script starts workers here.
        severity = ERROR if target.has_loader else WARNING
        place = target.unguarded_at
        yield Symptom("MP205", "__main__", message, severity, target.pickling, place=place)


def _not_copied(target: CheckTarget, error: TransferError) -> Symptom:
    # An error about no value in particular, such as a full disk, has no explanation.
    headline, _, advice = str(error).partition("\n")
    general = Explanation("dataset", headline.rstrip("."), advice)
    path, problem, fix = getattr(error, "explanation", general)
    where, message = path.removeprefix("loader."), problem.removeprefix("loader.")
    return Symptom("MP203", where, message, methods=target.methods, fix=fix)


def _stopped(outcome: Outcome, who: str, timeout: float) -> Iterator[Symptom]:
    if outcome.hung:
        message = f"{who} gave nothing for {timeout:g} seconds"
        yield Symptom("MP213", "dataset", message, detail=outcome.stack)
    elif outcome.died:
        yield Symptom("MP214", "dataset", f"{who} {outcome.died}", detail=outcome.stack)


def _unstable_parts(
    target: CheckTarget, base: Baseline, outcomes: list[Outcome], timeout: float
) -> set[str]:
    """The parts of an item that vary without workers too, so that a difference proves nothing."""
    if target.is_iterable:
        return set()
    unstable = set(comparisons.differences(base, base.passes))
    passes = [done for outcome in outcomes for done in outcome.of_type(TrialEpoch)]
    if comparisons.differences(base, passes).keys() - unstable:
        (again,) = sandbox.run(target, [functools.partial(runs.reread, base)], timeout)
        unstable.update(comparisons.differences(base, again.of_type(TrialEpoch)))
    return unstable


def _worker_symptoms(
    target: CheckTarget, base: Baseline, outcome: Outcome, unstable: set[str], timeout: float
) -> Iterator[Symptom]:
    passes = outcome.of_type(TrialEpoch)
    yield from outcome.of_type(Symptom)
    yield from _stopped(outcome, "A worker" if outcome.hung else "The workers' parent", timeout)
    yield from [step.unsendable for done in passes for step in done.steps if step.unsendable][:1]
    yield from comparisons.repeated_draws(target, base, passes)
    if target.is_iterable:
        yield from comparisons.wrong_rows(target, base, passes)
    else:
        yield from comparisons.wrong_items(target, base, passes, unstable)


def _report(
    target: CheckTarget,
    symptoms: list[Symptom],
    base: Baseline | None = None,
    tried: tuple[str, ...] = (),
    always: Sequence[Symptom] = (),
) -> CheckReport:
    if target.workers == 0:
        symptoms = [_if_workers_were_on(symptom) for symptom in symptoms]
    pickled = base.pickle_bytes if base and base.is_picklable else None
    shared = base.shared_memory_bytes if base else None
    return CheckReport(findings([*symptoms, *always], target.place()), tried, pickled, shared)


def _if_workers_were_on(symptom: Symptom) -> Symptom:
    """Lower an error to a warning if only workers would meet it, for a loader that has none."""
    if symptom.severity != ERROR or symptom.code == "MP200":
        return symptom
    message = f"Once num_workers is above 0: {symptom.message}"
    return dataclasses.replace(symptom, severity=WARNING, message=message)
