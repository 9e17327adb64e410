"""`lowtide check` runs a script on the stand-in for a GPU."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

import click

from lowtide.errors import Error
from lowtide.explain.subjects import run_script
from lowtide.gpu_model import GpuModel
from lowtide.testing import stand_in
from lowtide.testing.deception import module_of

_LAUNCHERS = ("lowtide", "triton", "torch")


def run(model: GpuModel, script: Path, arguments: Sequence[str]) -> None:
    with stand_in(model) as tally:
        try:
            run_script(script.absolute(), arguments)  # Triton reads the source later, perhaps from another folder.
        except Error as error:
            raise Error("\n".join([str(error), *getattr(error, "__notes__", ()), *_callers(error)])) from None
        except Exception as error:
            traceback.print_exception(error.with_traceback(_from_script(error)))
            raise SystemExit(1) from None
        finally:
            click.echo(tally.summary(model), err=True)


def _from_script(error: Exception) -> TracebackType | None:
    """Returns the traceback that `python script` would show."""
    calls = error.__traceback__
    while calls and module_of(calls.tb_frame).partition(".")[0] in ("lowtide", "runpy"):
        calls = calls.tb_next
    return calls


def _callers(error: Error) -> list[str]:
    """Returns the lines of the user's code that led to the error, innermost first."""
    return [
        f"  from {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(_from_script(error))
        if module_of(frame).partition(".")[0] not in _LAUNCHERS
    ][::-1]
