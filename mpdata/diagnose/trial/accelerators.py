"""Notice a request for an accelerator, whether or not this machine has one."""

import contextlib
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mpdata.diagnose.faults import Symptom

DEVICES = ("cuda", "mps", "xpu", "hpu", "mtia")
# What torch and Paddle say about the requests that cannot be intercepted.
DEVICE_ERROR = re.compile(
    r"not compiled with (CUDA|XPU)|re-initialize (CUDA|XPU)|no NVIDIA driver|No CUDA GPUs"
    r"|CUDA error|Cuda error|torch\.cuda\.\w+ not available|deserialize object on a CUDA"
)


class _RedirectToCpu(TorchFunctionMode):
    """Notes each request and serves it on the CPU, so that the read goes on."""

    def __init__(self, symptoms: list[Symptom]) -> None:
        super().__init__()
        self.symptoms = symptoms

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in (*DEVICES, "pin_memory"):
            self.note(f"Tensor.{name}()", sys._getframe(1))
            return args[0]
        if name == "to" and len(args) > 1 and _is_accelerator(args[1]):
            self.note(f"Tensor.to({str(args[1])!r})", sys._getframe(1))
            args = (args[0], "cpu", *args[2:])
        elif _is_accelerator(kwargs.get("device")):
            self.note(f"{name}(device={str(kwargs['device'])!r})", sys._getframe(1))
            kwargs["device"] = "cpu"
        return func(*args, **kwargs)

    def on_call(self, frame: FrameType, event: str, _: object) -> None:
        # Paddle puts a new tensor on the GPU if there is one, so the call alone is the fault.
        is_maker = event == "call" and frame.f_code.co_name in ("to_tensor", "tensor")
        if is_maker and _package(frame) == "paddle":
            self.note("paddle.to_tensor()", frame)

    def note(self, call: str, frame: FrameType) -> None:
        while frame.f_back is not None and _package(frame) in ("torch", "paddle"):
            frame = frame.f_back
        message = f"{frame.f_code.co_name} calls {call}, and a worker must not use the accelerator"
        place = frame.f_code.co_filename, frame.f_lineno
        symptom = Symptom("MP210", "dataset", message, place=place)
        if symptom not in self.symptoms:
            self.symptoms.append(symptom)


@contextlib.contextmanager
def watching(symptoms: list[Symptom]) -> Iterator[None]:
    with _RedirectToCpu(symptoms) as mode:
        sys.setprofile(mode.on_call)
        try:
            yield
        finally:
            sys.setprofile(None)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_accelerator(device: object) -> bool:
    if type(device) is int:
        return True
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] in DEVICES
