"""The only place that reads Lowtide's environment variables."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from lowtide.errors import Error

MAX_THREADS = 1024
THREADS_VARIABLE = "LOWTIDE_NUM_THREADS"


def _switch(name: str, default: str) -> bool:
    text = os.environ.get(name) or default
    if text not in ("0", "1"):
        raise Error(f"{name} must be 0 or 1, not {text!r}")
    return text == "1"


def checks_enabled() -> bool:
    return _switch("LOWTIDE_CHECK", "1")


def wants_debug_info() -> bool:
    """Returns whether kernels are to be shared libraries with names and lines, for profilers and debuggers."""
    return _switch("LOWTIDE_DEBUG_INFO", "0")


def variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("LOWTIDE_")}


def set_variables(values: dict[str, str]) -> None:
    """Gives this process the settings that `variables` returned in another."""
    for name in variables():
        del os.environ[name]
    os.environ.update(values)


def target_cpu() -> str | None:
    """Returns the LLVM CPU name in `LOWTIDE_TARGET`, or None for the host."""
    return os.environ.get("LOWTIDE_TARGET") or None


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("LOWTIDE_CACHE_DIR") or user_cache_path("lowtide")))


def cache_limit() -> int:
    """Returns the most bytes that the cache may hold."""
    text = os.environ.get("LOWTIDE_CACHE_MB") or "1024"
    if not text.isdecimal():
        raise Error(f"LOWTIDE_CACHE_MB must be a whole number of MiB, not {text!r}")
    return int(text) << 20


def thread_count() -> int | None:
    """Returns the number of threads that the user asked for, if any."""
    text = os.environ.get(THREADS_VARIABLE)
    if not text:
        return None
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise Error(f"LOWTIDE_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)
