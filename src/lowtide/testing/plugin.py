"""`pytest --cuda-on-cpu`. Every pytest run imports this module, so it imports nothing until the flag is given."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lowtide").addoption(
        "--cuda-on-cpu", action="store_true", help="run tests that ask for a CUDA device on the CPU, through Lowtide"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Installs the fake device before any conftest.py is loaded, since those often ask whether there is a GPU."""
    if early_config.known_args_namespace.cuda_on_cpu:
        try:
            from lowtide.testing.fake_cuda import pretend
        except ModuleNotFoundError as error:
            raise pytest.UsageError(f"--cuda-on-cpu needs {error.name}, which is not installed") from None
        early_config.add_cleanup(pretend())
