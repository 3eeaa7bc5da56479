"""MP110: a tensor put on an accelerator inside a worker."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mpdata.migrate.analysis import calls, classes, flow, names, nodes
from mpdata.migrate.analysis.loaders import Loader
from mpdata.migrate.rules import ERROR, NOTE, Inventory, Violation, WorkerClass

_DEVICE = re.compile(r"(cuda|gpu|mps|xpu|npu)(:.*)?")
_FIX = "Return CPU tensors or numpy arrays, and move each batch in the training loop."
Filter = Callable[[flow.Origin], bool]


def find(inventory: Inventory) -> Iterator[Violation]:
    for entry in inventory.worker_classes:
        severity = inventory.severity_if_loaded(entry)
        applies = partial(inventory.applies, entry)
        yield from _check(_run_in_workers(entry), entry.loaders, severity, applies)
    for loader, name, value in inventory.callbacks():
        if name == "collate_fn" and isinstance(value, ast.Lambda | nodes.Function):
            yield from _check(classes.with_callees([value]), [loader], ERROR, lambda _: True)


def _check(
    code: Sequence[ast.AST], loaders: list[Loader], severity: str, applies: Filter
) -> Iterator[Violation]:
    if loaders and all(loader.start_methods and not loader.forks for loader in loaders):
        return  # A worker that is not forked can start CUDA.

    def reaches(origin: flow.Origin) -> bool:
        """The worker's functions get only the arguments that the worker's own code passes."""
        entering = (call for call in origin.passed_by if set(calls.entered(call)) & set(code))
        return applies(origin) and all(nodes.scope(call) in code for call in entering)

    for function in code:
        for call in _candidates(function):
            if (is_sure := _uses_accelerator(call, reaches)) is not None:
                what = nodes.dotted(call.func) or nodes.last_name(call.func)
                is_sure = is_sure and not _is_optional(call, code)
                message = f"{what}() {'uses' if is_sure else 'may use'} an accelerator in a worker"
                message += ", where a forked process cannot start CUDA."
                where = nodes.defined_name(function) or "lambda"
                yield Violation("MP110", severity if is_sure else NOTE, call, where, message, _FIX)


def _run_in_workers(entry: WorkerClass) -> list[nodes.Function]:
    """The model may share a module with the dataset, so ``forward`` counts only if called."""
    code = classes.worker_code(entry.cls)
    if entry.cls is entry.dataset or not any(map(_candidates, code)):
        return code
    called = (call.func for call in nodes.find(ast.Call, *classes.worker_code(entry.dataset)))
    if entry.cls in flow.instances(*called):
        return code
    return classes.reachable(entry.cls, *(m for m in classes.WORKER_METHODS if m != "forward"))


@nodes.cached
def _candidates(function: ast.AST) -> list[ast.Call]:
    found = nodes.find(ast.Call, function)
    return [call for call in found if _device(call) or _always_uses_one(call)]


def _is_optional(call: ast.Call, code: Sequence[ast.AST]) -> bool:
    """Whether a setting decides if the call, or the function that it is in, runs."""
    function = nodes.scope(call)
    is_helper = nodes.defined_name(function) not in ("", *classes.WORKER_METHODS)
    found = calls.callers(function) if is_helper and isinstance(function, nodes.Function) else []
    entering = [caller for caller in found if nodes.scope(caller) in code]
    return _is_conditional(call) or (bool(entering) and all(map(_is_conditional, entering)))


def _is_conditional(node: ast.AST) -> bool:
    """Whether it is under an ``if``. A test for a GPU does not count, as GPU machines pass it."""
    tests = [outer.test for outer in nodes.parents(node) if isinstance(outer, ast.If | ast.IfExp)]
    tests = [test for test in tests if nodes.scope(test) is nodes.scope(node)]
    return any(nodes.called_name(test) != "is_available" for test in tests)


def _device(call: ast.Call) -> ast.expr | None:
    device = nodes.argument(call, "device", 0 if nodes.called_name(call) == "to" else None)
    # A function whose source is available is judged by what it does with the argument.
    return None if device and calls.called(call) else device or nodes.argument(call, "map_location")


def _always_uses_one(call: ast.Call) -> bool:
    name = names.qualified(call.func)
    if name == "paddle.to_tensor":
        place = nodes.argument(call, "place", 2)
        is_cpu = place is not None and "cpu" in ast.unparse(place).lower()
        return not is_cpu and not re.search(r"set_device\(.cpu", nodes.source(call).code)
    return nodes.called_name(call) == "cuda" or bool(re.fullmatch(r"torch\.cuda\.\w+Tensor", name))


def _uses_accelerator(call: ast.Call, reaches: Filter) -> bool | None:
    """True if it does, False if it may, and None if nothing says so."""
    if _always_uses_one(call):
        return True
    device = _device(call)
    choices = set(_choices(device, reaches))
    if True in choices:
        return choices == {True}
    is_setting = bool(device and classes.own_attribute(device)) and "device" in nodes.last_name(
        device
    )
    return False if is_setting and None in choices else None


def _choices(device: ast.AST | None, reaches: Filter, depth: int = 0) -> Iterator[bool | None]:
    """For each value that a device may have, whether it is an accelerator. None is unknown."""
    for origin in filter(reaches, flow.origins(device)):
        node, outer = origin.node, nodes.parent(origin.node)
        if any(isinstance(step, ast.Call) and not calls.called(step) for step in origin.route):
            continue  # That call has been judged as a whole.
        if origin.steps or flow.is_outside(node):
            yield None
        elif names.qualified_call(node) == "torch.device" and isinstance(node, ast.Call):
            yield from _choices(node.args[0], reaches, depth + 1) if node.args and depth < 3 else []
        elif isinstance(node, ast.JoinedStr) and node.values:
            yield bool(_DEVICE.fullmatch(str(getattr(node.values[0], "value", "")))) or None
        elif isinstance(node, ast.Constant):
            is_fallback = isinstance(outer, ast.IfExp) and node is outer.orelse
            if not is_fallback or nodes.called_name(getattr(outer, "test", node)) != "is_available":
                yield bool(_DEVICE.fullmatch(str(node.value)))
        elif isinstance(node, ast.Call) and not calls.called(node):
            yield None
