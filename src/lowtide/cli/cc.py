"""`lowtide cc`. clang runs the command as it is given, so its messages and side files are its own. Then each object
file with a nest that gains is made again, and a program is linked again with those.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lowtide.errors import InternalError
from lowtide.frontends.c import clang
from lowtide.frontends.c.command import Command, parse


def run(arguments: Sequence[str]) -> int:
    command = parse(arguments)
    pool, words = clang.POOL_OPTIONS * command.links, list(command.words)
    if not command.optimises or not command.sources:
        if command.sources and "pass-missed" in command.remarks:
            reason = "an option leaves this to clang" if command.is_for_clang else "optimisation is off (see -O2)"
            print(
                f"lowtide: remark: every loop is left as it is because {reason} [-Rpass-missed=lowtide]",
                file=sys.stderr,
            )
        return clang.run([*pool, *words])
    if status := clang.run([*pool, *words]):
        return status
    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        for place, language in reversed(command.sources.items()):
            source, own = words[place], Path(folder, str(place))
            own.mkdir()
            try:
                objects = _optimised(command, source, own)
            except Exception as error:  # The build goes on, since clang's own code for the file is right.
                cause = error if isinstance(error, InternalError) else f"this is a bug in Lowtide: {error!r}"
                print(f"{source}: warning: not optimised because {cause}", file=sys.stderr)
                continue
            if not objects:
                continue
            if command.links:
                words[place : place + 1] = ["-x", "none", *map(str, objects), "-x", language]
            else:
                clang.output(["-r", "-nostdlib", *objects, "-o", command.object_for(source)])
        return clang.run(["-w", "-Qunused-arguments", *pool, *words]) if words != command.words else 0


def _optimised(command: Command, source: str, folder: Path) -> list[Path]:
    from lowtide.frontends.c.unit import translate

    unit = translate(source, command.options)
    remarks = [(each, kind) for kind, found in (("pass", unit.done), ("pass-missed", unit.missed)) for each in found]
    for remark, kind in sorted(dict.fromkeys(remarks), key=lambda each: each[0].position or (source, 0, 0)):
        if kind in command.remarks:
            print(f"{remark.position or source}: remark: loop {remark.text} [-R{kind}=lowtide]", file=sys.stderr)
    return unit.write_objects(folder, command.options) if unit.replacements else []
