"""MP110: a tensor put on an accelerator inside a worker."""

import ast
import re
from collections.abc import Iterator

from mpdata.migrate.analysis import classes, flow, names, nodes
from mpdata.migrate.rules import ERROR, WARNING, Inventory, Violation, WorkerClass

_DEVICE = re.compile(r"(cuda|gpu|mps|xpu|npu)(:.*)?")
_FIX = "Return CPU tensors or numpy arrays, and move each batch in the training loop."


def find(inventory: Inventory) -> Iterator[Violation]:
    code: list[tuple[ast.AST, str]] = []
    for entry in inventory.worker_classes:
        code += [(function, entry.severity_in_workers) for function in _run_in_workers(entry)]
    for _, name, value in inventory.callbacks():
        if name == "collate_fn" and isinstance(value, ast.Lambda | nodes.Function):
            code += [(function, ERROR) for function in classes.with_callees([value])]
    for function, severity in code:
        for call in nodes.find(ast.Call, function):
            if (is_sure := _uses_accelerator(call)) is not None:
                what = nodes.dotted(call.func) or nodes.last_name(call.func)
                message = f"{what}() {'uses' if is_sure else 'may use'} an accelerator in a worker"
                message += ", where a forked process cannot start CUDA."
                level = severity if is_sure and not _is_optional(call) else WARNING
                where = nodes.defined_name(function) or "lambda"
                yield Violation("MP110", level, call, where, message, _FIX)


def _run_in_workers(entry: WorkerClass) -> list[nodes.Function]:
    """The model may share a module with the dataset, so ``forward`` counts only if called."""
    called = (call.func for call in nodes.find(ast.Call, *classes.worker_code(entry.dataset)))
    if entry.cls is entry.dataset or entry.cls in flow.instances(*called):
        return classes.worker_code(entry.cls)
    return classes.reachable(entry.cls, *(m for m in classes.WORKER_METHODS if m != "forward"))


def _is_optional(call: ast.Call) -> bool:
    """Whether a setting decides if the call runs. A test for a GPU is not such a setting."""
    tests = [node.test for node in nodes.parents(call) if isinstance(node, ast.If | ast.IfExp)]
    tests = [test for test in tests if nodes.scope(test) is nodes.scope(call)]
    return any("is_available" not in nodes.identifiers(test) for test in tests)


def _uses_accelerator(call: ast.Call) -> bool | None:
    """True if it does, False if it may, and None if it does not."""
    full, name = names.qualified(call.func), nodes.last_name(call.func)
    if full == "paddle.to_tensor":
        place = nodes.argument(call, "place", 2)
        is_cpu = place is not None and "cpu" in ast.unparse(place).lower()
        return None if is_cpu or re.search(r"set_device\(.cpu", nodes.source(call).code) else True
    if name == "cuda" or re.fullmatch(r"torch\.cuda\.\w+Tensor", full):
        return True
    device = nodes.argument(call, "device", 0 if name == "to" else None)
    device = device or nodes.argument(call, "map_location")
    if device is None:
        return None
    if any(map(_DEVICE.fullmatch, flow.strings(device))):
        is_default = any(isinstance(value, ast.arg) for value in flow.values(device))
        return not (is_default and "cpu" in flow.strings(device))
    is_setting = classes.own_attribute(device) or isinstance(device, ast.Name)
    is_unknown = is_setting and "device" in nodes.last_name(device) and not flow.strings(device)
    if is_unknown and "device" not in map(nodes.last_name, flow.values(device)[1:]):
        return False
    return None
