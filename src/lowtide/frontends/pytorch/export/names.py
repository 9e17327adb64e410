"""Names the arguments and results of an exported program, which may lie in nested containers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.export import ExportedProgram

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    """One tensor or number among a function's arguments."""

    name: str
    spellings: tuple[str, ...]
    """The Python expressions by which the program's guards may refer to it."""


def _paths(tree: Any) -> Iterator[Path]:
    """Yields the keys that lead to each leaf of one of PyTorch's `TreeSpec`s."""
    if tree.is_leaf():
        yield ()
        return
    children, keys = tree.children(), getattr(tree.context, "_fields", tree.context)
    if keys and isinstance(keys, list) and isinstance(keys[0], list):  # A dataclass then lists those that are None.
        keys = keys[0]
    has_keys = isinstance(keys, list | tuple) and len(keys) == len(children)
    for key, child in zip(keys if has_keys else range(len(children)), children):
        yield from ((key, *rest) for rest in _paths(child))


def _unique(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def input_leaves(program: ExportedProgram) -> list[Leaf]:
    positional, named = program.call_spec.in_spec.children()
    count = len(positional.children())
    listed = program.module_call_graph[0].signature.forward_arg_names or [f"arg{n}" for n in range(count)]
    paths = [*((listed[int(first)], *rest) for first, *rest in _paths(positional)), *_paths(named)]
    return [
        Leaf(name, tuple(_spellings(path, number)))
        for number, (name, path) in enumerate(zip(_unique(["_".join(map(str, path)) for path in paths]), paths))
    ]


def _spellings(path: Path, number: int) -> Iterator[str]:
    first, *rest = path
    stem, _, place = str(first).rpartition("_")
    items, fields = "".join(f"[{key!r}]" for key in rest), "".join(f".{key}" for key in rest)
    yield from (f"L[{first!r}]{items}", f"L[{first!r}]{fields}", f"L['flat_args'][{number}]")
    yield f"L['kwargs'][{first!r}]{items}"
    if place.isdecimal():  # It is one of `*args`.
        yield f"L[{stem!r}][{place}]{items}"


def output_names(program: ExportedProgram) -> list[str]:
    """Results keep the keys that they have in a mapping, a named tuple or a dataclass. The rest are numbered."""
    paths = (path or (0,) for path in _paths(program.call_spec.out_spec))
    return _unique([("result" if isinstance(path[0], int) else "") + "_".join(map(str, path)) for path in paths])
