"""Runs Triton's own language tests on the CPU and counts the outcomes, given the `python/test` folder of a checkout.

The checkout must match the installed Triton. Any further arguments go to pytest, such as `-k scan`.
"""

import os
from collections import Counter, defaultdict
from pathlib import Path

import click
import pytest

SUITES = ("core", "standard", "random", "tensor_descriptor", "libdevice")


class Tally:
    """Counts the outcomes of each test function's cases, as a pytest plugin."""

    def __init__(self, every: int) -> None:
        self.every, self.outcomes = every, defaultdict[str, Counter[str]](Counter)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[:: self.every]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid.partition("[")[0]][report.outcome] += 1


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--every", default=1, type=click.IntRange(1), help="Run only every nth case.")
def main(folder: Path, arguments: tuple[str, ...], every: int) -> None:
    os.environ["TRITON_DEFAULT_BACKEND"] = "cpu"
    files, tally = [str(folder / f"unit/language/test_{name}.py") for name in SUITES], Tally(every)
    options = ["--device=cpu", "-q", "--tb=no", "--disable-warnings", "-p", "no:cacheprovider"]
    status = pytest.main([*files, *options, *arguments], [tally])
    cases = sum(tally.outcomes.values(), Counter[str]())
    whole = sum(1 for each in tally.outcomes.values() if each["passed"] and not each["failed"])
    skipped = sum(1 for each in tally.outcomes.values() if set(each) == {"skipped"})
    click.echo(f"{cases['passed']} of the {cases['passed'] + cases['failed']} cases that are not skipped pass.")
    click.echo(f"Of {len(tally.outcomes)} test functions, {whole} pass whole and {skipped} are skipped.")
    raise SystemExit(status)


if __name__ == "__main__":
    main()
