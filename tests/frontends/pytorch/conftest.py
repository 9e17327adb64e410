import pytest
import torch
from torch_tools import backend


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def plans(monkeypatch):
    """The plan of each graph that the test compiles."""
    found, load = [], backend.host_function
    monkeypatch.setattr(backend, "host_function", lambda *xs, **named: found.append(xs[1]) or load(*xs, **named))
    return found
