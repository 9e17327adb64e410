"""Finds LLVM's OpenMP runtime on the system, and gives it to the bundled clang, which comes without one.

clang outlines each parallel region and divides its loops among the threads, so every clause means what it always does.
What is left for one thread is a nest like any other.
"""

import os
from functools import cache
from typing import NamedTuple

from lowtide.frontends.c import clang
from lowtide.frontends.c.cc.jobs import ClangJob
from lowtide.frontends.c.cc.system import read, write

_LIBRARIES = ("/usr/lib/llvm*/lib/libomp.so", "/usr/lib64/libomp.so", "/usr/lib/libomp.so")
_HEADERS = ("clang/*/include/omp.h", "../lib/clang/*/include/omp.h", "../include/omp.h")
_NEWEST_ENTRY = b"__kmpc_dispatch_deinit"
"""clang calls this after a dynamic schedule. libomp has had it since version 19."""


class Installation(NamedTuple):
    library: str
    header: str


@cache
def installation() -> Installation | None:
    from glob import glob

    for library in (each for pattern in _LIBRARIES for each in sorted(glob(pattern), reverse=True)):
        header = next((each for pattern in _HEADERS for each in glob(f"{os.path.dirname(library)}/{pattern}")), None)
        if header and os.path.isfile(library) and _NEWEST_ENTRY in read(library):
            return Installation(library, os.path.normpath(header))
    return None


def completed(job: ClangJob, folder: str) -> ClangJob:
    """Returns the job with `omp.h` or the library in reach, if it needs one.

    Each is named alone, since its folder holds another clang's headers and libraries.
    """
    if ("-fopenmp" not in job.words and "-lomp" not in job.words) or (found := installation()) is None:
        return job
    if job.is_link:
        return ClangJob([found.library if word == "-lomp" else word for word in job.words])
    if job.language is None:
        return job
    import json

    file = {"type": "file", "name": f"{clang.HEADERS}/omp.h", "external-contents": found.header}
    write(overlay := f"{folder}/omp.json", json.dumps({"version": 0, "roots": [file]}).encode())
    return job.adding("-ivfsoverlay", overlay)
