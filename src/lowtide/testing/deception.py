"""Decides who is deceived, and replaces other libraries' names for as long as the stand-in lasts.

Users' code sees a GPU. PyTorch and Lowtide see the truth, so they take their CPU paths.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from types import FrameType
from typing import Any
from unittest import mock

__tracebackhide__ = True

Method = Callable[..., Any]

_TRUSTED = ("torch", "lowtide")
_DECEIVED = ("torch.amp", "torch.cuda.amp", "torch.cuda.nvtx", "torch.random", "torch.utils.checkpoint")
"""These parts of PyTorch only keep a device's state for the user, so they must see the device that the user sees."""


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_user(frame: FrameType) -> bool:
    module = module_of(frame)
    return module.partition(".")[0] not in _TRUSTED or module.startswith(_DECEIVED)


def replace(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Replaces an attribute until the stack is closed. It is an error if the attribute does not exist."""
    stack.enter_context(mock.patch.object(owner, name, value))


def wrap(stack: ExitStack, owner: Any, name: str, wrapper: Method) -> None:
    """Replaces a function by one that takes the original first."""
    original = getattr(owner, name)
    replace(stack, owner, name, wraps(original)(lambda *args, **keywords: wrapper(original, *args, **keywords)))
