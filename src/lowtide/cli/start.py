"""Starts the `lowtide` command. A build runs the compilers hundreds of times, so they are started without click."""

import gc
import os
import sys


def main() -> None:
    if sys.argv[1:2] not in (["cc"], ["c++"]):
        from lowtide.cli.main import main as commands

        sys.exit(commands())
    gc.disable()  # The process is short, and nearly all that it makes lives to the end.
    from lowtide.errors import Error

    try:
        from lowtide.cli.cc import run

        status = run(sys.argv[2:], is_cpp=sys.argv[1] == "c++")
    except Error as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)  # Freeing the objects one by one would take up to a tenth of the time.
