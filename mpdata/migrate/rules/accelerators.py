"""MP110: a tensor put on an accelerator inside a worker."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from mpdata.migrate.analysis import classes, flow, names
from mpdata.migrate.analysis.survey import Carried, Survey
from mpdata.migrate.rewrite.edits import Fault
from mpdata.report.findings import ERROR, WARNING

_DEVICE = re.compile(r"(cuda|gpu|mps|xpu|npu)(:.*)?")
_FIX = "Return CPU tensors or numpy arrays, and move each batch in the training loop."


def find(survey: Survey) -> Iterator[Fault]:
    code = [
        (function, item.severity if item.has_workers() else WARNING)
        for item in survey.carried
        for function in _run_in_workers(item)
    ]
    for _, name, value in survey.callbacks():
        if name == "collate_fn" and isinstance(value, (ast.Lambda, *names.FUNCTIONS)):
            code += [(function, ERROR) for function in classes.with_callees([value])]
    for function, severity in code:
        for call in names.calls(function):
            is_sure = _uses_accelerator(call)
            if is_sure is not None:
                what = f"{names.dotted(call.func) or names.last_name(call.func)}()"
                message = (
                    f"{what} {'uses' if is_sure else 'may use'} an accelerator in a worker, "
                    "where a forked process cannot start CUDA."
                )
                level = severity if is_sure and not _is_optional(call) else WARNING
                yield Fault(
                    "MP110", level, call, getattr(function, "name", "lambda"), message, _FIX
                )


def _run_in_workers(item: Carried) -> list[Any]:
    """A module that a dataset holds may serve the model too: its forward counts if it is called."""
    called = (call.func for code in classes.serving(item.dataset) for call in names.calls(code))
    if item.cls is item.dataset or any(item.cls in flow.instances(callee) for callee in called):
        return classes.serving(item.cls)
    return classes.reached(item.cls, [name for name in classes.SERVING if name != "forward"])


def _is_optional(call: Any) -> bool:
    """Whether a setting decides if the call runs. A test for a GPU does not: it is true on one."""
    tests = [node.test for node in names.around(call) if isinstance(node, ast.If | ast.IfExp)]
    return any(t.scope is call.scope and "is_available" not in names.words(t) for t in tests)  # type: ignore[attr-defined]


def _uses_accelerator(call: Any) -> bool | None:
    """True if it does, False if it may, and None if it does not."""
    full, name = names.qualified(call.func), names.last_name(call.func)
    if full == "paddle.to_tensor":
        place = names.argument(call, "place", 2)
        is_host = place is not None and "cpu" in ast.unparse(place).lower()
        return None if is_host or re.search(r"set_device\(.cpu", call.source.code) else True
    if name == "cuda" or re.fullmatch(r"torch\.cuda\.\w+Tensor", full):
        return True
    device = names.argument(call, "device", 0 if name == "to" else None)
    device = device or names.argument(call, "map_location")
    if device is None:
        return None
    if any(map(_DEVICE.fullmatch, flow.texts(device))):
        is_default = any(isinstance(value, ast.arg) for value in flow.values(device))
        return not (is_default and "cpu" in flow.texts(device))
    is_setting = classes.own_attribute(device) or isinstance(device, ast.Name)
    is_unknown = is_setting and "device" in names.last_name(device) and not flow.texts(device)
    return (
        False
        if is_unknown and "device" not in map(names.last_name, flow.values(device)[1:])
        else None
    )
