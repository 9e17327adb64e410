"""`pytest --cuda-on-cpu`. Every pytest run imports this module, so it does nothing until the flag is given."""

import re
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from lowtide import gpu_model
from lowtide.errors import Error
from lowtide.testing import stand_in
from lowtide.testing.tally import Tally, counted

MARKER = "lowtide_unchecked"
_SHORT_OPTIONS = re.compile(r"--gpu[= ](sm_?\d|gfx\d)\w*|--unchecked([= ].*)?|--every-config( .*)?")
"""Many suites have a `--gpu` of their own. So options are declared with a prefix, and these words are given it."""


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("lowtide", "Lowtide (beside --cuda-on-cpu, the prefix 'lowtide-' may be left out)").addoption
    add("--cuda-on-cpu", action="store_true", help="run tests for a GPU on the CPU, and check them against its rules")
    add("--lowtide-gpu", default=gpu_model.GpuModel.name, metavar="NAME", help=f"one of {', '.join(gpu_model.GPUS)}")
    checks = ", ".join(gpu_model.CHECKS)
    add("--lowtide-unchecked", action="append", default=[], metavar="CHECKS", help=f"turn off some of {checks}")
    add("--lowtide-every-config", action="store_true", help="run all of an autotuner's configs, and compare results")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(*checks): turn these checks off under --cuda-on-cpu")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Installs the stand-in before any conftest.py is loaded, since those often ask whether there is a GPU."""
    if not early_config.known_args_namespace.cuda_on_cpu:
        return
    for index, word in enumerate(args):
        if _SHORT_OPTIONS.fullmatch(word if "=" in word else " ".join(args[index : index + 2])):
            args[index] = f"--lowtide-{word[2:]}"
    options = parser.parse_known_args(args)
    early_config.known_args_namespace.file_or_dir = options.file_or_dir
    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        model = gpu_model.chosen(options.lowtide_gpu, options.lowtide_unchecked, options.lowtide_every_config)
        early_config.pluginmanager.register(_Run(model, stack.enter_context(stand_in(model))))
    except Error as error:
        raise pytest.UsageError(str(error)) from None


def _named(mark: pytest.Mark) -> tuple[str, ...]:
    if mark.kwargs or not mark.args or not all(isinstance(check, str) for check in mark.args):
        raise Error(f'give each check as a string, as in {MARKER}("races", "views")')
    return mark.args


class _Run:
    """Applies each test's markers and counts its launches. Counts travel in the reports, so xdist adds them up too."""

    def __init__(self, model: gpu_model.GpuModel, tally: Tally) -> None:
        self._model, self._unreported, self._reported = model, tally, Tally()
        self._launched: set[str] = set()
        self._idle: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            gpu_model.active = self._model.without(
                check for mark in item.iter_markers(MARKER) for check in _named(mark)
            )
        except Error as error:
            raise pytest.fail.Exception(f"{MARKER}: {error}", pytrace=False) from None

    def pytest_runtest_logfinish(self) -> None:
        gpu_model.active = self._model

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        report.lowtide_launches = dict(self._unreported.launches)
        self._unreported.launches.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if launches := getattr(report, "lowtide_launches", None):
            self._reported.launches += Counter(launches)
            self._launched.add(report.nodeid)
        if report.when == "call" and report.passed and report.nodeid not in self._launched:
            self._idle.append(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        terminalreporter.write_line(self._reported.summary(self._model))
        if self._idle:
            is_listed = config.get_verbosity() > 0
            heading = f"{counted(len(self._idle), 'passing test')} launched no kernel"
            terminalreporter.write_line(heading + (":" if is_listed else " (-v lists them)"), yellow=True)
            for test in self._idle if is_listed else ():
                terminalreporter.write_line(f"  {test}")
