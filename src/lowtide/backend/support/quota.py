"""Reads a container's CPU quota from the files of its control groups, for a program that runs without Python.

`/proc/self/cgroup` has a line such as `0::/user/job` for each hierarchy. A group is bound by its own quota and by those
of the groups above it. A container sees only the top of its hierarchy, so a group's folder may well be missing.
"""

import os
from dataclasses import dataclass

from lowtide.backend.support.writer import POINTER, WORD, Functions, SupportBuilder
from lowtide.dialects import types
from lowtide.dialects.core import Value
from lowtide.settings import MAX_THREADS

MEMBERSHIP, MOUNTS = "/proc/self/cgroup", "/sys/fs/cgroup"
_AT_FDCWD, _PAGE, _LINE = -100, 4096, 64


@dataclass(frozen=True)
class _Hierarchy:
    marker: str
    """The text that precedes the group's path on its line of `/proc/self/cgroup`."""
    folder: str
    quota: str
    period: str
    """The name of the file that holds the period, or "" if the period follows the quota in one file."""


_HIERARCHIES = (
    _Hierarchy("::", "", "cpu.max", ""),
    *(
        _Hierarchy(f":{n}:", "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for n in ("cpu", "cpu,cpuacct", "cpuacct,cpu")
    ),
)


def _open(b: SupportBuilder, folder: Value | int, name: Value) -> Value:
    """Returns a descriptor, or a negative number, with which the later calls fail in turn."""
    return b.system("openat", folder, name, os.O_RDONLY | os.O_CLOEXEC)


def _put(b: SupportBuilder, place: Value, character: str) -> None:
    b.op("llvm.store", [b.constant(ord(character), types.i8), place], alignment=1)


def _find(b: SupportBuilder, function: str, text: Value, character: str) -> Value:
    return b.call(function, text, b.constant(ord(character), types.i32), results=[POINTER])[0]


def _read(b: SupportBuilder, folder: Value | int, name: Value, size: int, text: Value) -> Value:
    """Returns `text`, filled with the start of the file. It is empty if the file cannot be read."""
    file = _open(b, folder, name)
    _put(b, b.field(text, b.max(b.system("read", file, text, size - 1), 0)), "\0")
    b.system("close", file)
    return text


def _least_quota(b: SupportBuilder, marker: Value, mount: Value, quota_file: Value, period_file: Value) -> list[Value]:
    """Returns the fewest CPUs, rounded up, that any of the process's groups in one hierarchy allows."""
    groups = _read(b, _AT_FDCWD, b.string(MEMBERSHIP), _PAGE, b.on_stack(_PAGE))
    line, rest, ten = b.on_stack(_LINE), b.on_stack(8), b.constant(10, types.i32)
    (found,) = b.call("strstr", groups, marker, results=[POINTER])

    def number(text: Value) -> Value:
        return b.call("strtol", text, rest, ten, results=[WORD])[0]

    def walk() -> list[Value]:
        _put(b, path := b.field(_find(b, "strchr", found, "/"), -1), ".")  # The path becomes relative: `./user/job`.
        with b.when(b.is_set(end := _find(b, "strchr", path, "\n"))):
            _put(b, end, "\0")
        top = _open(b, _AT_FDCWD, mount)

        def climb(_: Value, least: Value) -> list[Value]:
            group = _open(b, top, path)
            quota = number(_read(b, group, quota_file, _LINE, line))  # "max" reads as 0, and version 1 has -1.
            period = number(b.get(rest, 0, POINTER))
            period = b.max(period, number(_read(b, group, period_file, _LINE, line)))
            b.system("close", group)
            with b.when(has_parent := b.is_set(slash := _find(b, "strrchr", path, "/"))):
                _put(b, slash, "\0")
            cpus = b.add(b.div(b.sub(quota, 1), b.max(period, 1)), 1)
            return [has_parent, b.select(b.compare("sgt", b.min(quota, period), 0), b.min(cpus, least), least)]

        _, least = b.repeat([b.constant(1, types.i1), b.index(MAX_THREADS)], lambda more, _: more, climb)
        b.system("close", top)
        return [least]

    return [*b.branch(b.is_set(found), walk, lambda: [b.index(MAX_THREADS)])]


def allowed_cpus(b: SupportBuilder) -> Value:
    """Returns the quota in whole CPUs, or `MAX_THREADS` if there is none."""
    least = b.index(MAX_THREADS)
    for each in _HIERARCHIES:
        texts = f"{each.marker}/", f"{MOUNTS}/{each.folder}", each.quota, each.period
        least = b.min(least, b.call("lowtide.least_quota", *map(b.string, texts), results=[WORD])[0])
    return least


FUNCTIONS: Functions = {"lowtide.least_quota": (_least_quota, [POINTER] * 4)}
