"""`lowtide check` runs a script on the stand-in for a GPU."""

import traceback
from collections.abc import Sequence
from pathlib import Path

import click

from lowtide.errors import Error
from lowtide.explain.subjects import run_script
from lowtide.gpu_model import GpuModel
from lowtide.testing import stand_in


def run(model: GpuModel, script: Path, arguments: Sequence[str]) -> None:
    with stand_in(model) as tally:
        try:
            run_script(script, arguments)
        except Error as error:
            calls = [call for call in traceback.extract_tb(error.__traceback__) if call.filename == str(script)]
            raise Error("\n".join([str(error), *(f"  from {script}:{call.lineno}" for call in calls[::-1])])) from None
        finally:
            click.echo(tally.summary(model), err=True)
