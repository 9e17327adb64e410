"""Finds the passes in the compiler's `pipeline.py` tables, importing a table only when the search reaches it."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from lowtide import frontends
from lowtide.rewrite.passes import Pass

_SHARED = ("passes", "codegen")


def owners() -> list[str]:
    """Returns the packages that may have a table: the shared ones, then the front ends, with C's last."""
    found = [each.name for each in iter_modules(frontends.__path__) if each.ispkg and each.name != "pytorch"]
    return [*_SHARED, *sorted(found, key=lambda name: name == "c")]  # C's table needs an extra, and loads isl.


def rows(owner: str) -> dict[str, Pass]:
    """Returns the passes of one owner's table by name, or none if the table needs a library that is not installed."""
    try:
        table = import_module(
            f"lowtide.{owner}.pipeline" if owner in _SHARED else f"lowtide.frontends.{owner}.pipeline"
        )
    except ModuleNotFoundError:
        return {}
    found: dict[str, Pass] = {}
    for value in vars(table).values():
        for each in value if isinstance(value, tuple | list) else [value]:
            if isinstance(each, Pass):
                found.setdefault(each.name, each)
    return found


def find(name: str) -> Pass | None:
    """Returns the pass called `NAME` in the first table that has one, or for `OWNER.NAME` the one in that table."""
    wanted, _, name = name.rpartition(".")
    tables = (rows(owner) for owner in owners() if wanted in ("", owner))
    return next((table[name] for table in tables if name in table), None)


def names() -> Iterator[tuple[str, str]]:
    """Yields the name of each distinct pass, after the first owner that lists it."""
    seen: set[tuple[str, object]] = set()
    for owner in owners():
        for name, each in rows(owner).items():
            if (name, each.run) not in seen:
                seen.add((name, each.run))
                yield owner, name
