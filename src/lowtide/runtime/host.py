"""The CPU to compile for: this machine's, or the one that `LOWTIDE_TARGET` names."""

from functools import cache

import llvmlite.binding as llvm

from lowtide import settings
from lowtide.errors import Error
from lowtide.target import Target

_V2 = frozenset({"sse4.2", "popcnt"})
_V3 = _V2 | {"avx2", "fma", "f16c", "bmi2"}
_V4 = _V3 | {"avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"}
_ICELAKE = _V4 | {"avx512vnni", "avx512vbmi", "avx512vbmi2"}
CPUS: dict[str, dict[str, frozenset[str]]] = {
    "x86_64": {
        "x86-64-v2": _V2,
        **dict.fromkeys(("x86-64-v3", "haswell", "skylake", "znver2", "znver3"), _V3),
        "alderlake": _V3 | {"avxvnni"},
        **dict.fromkeys(("x86-64-v4", "skylake-avx512"), _V4),
        "icelake-server": _ICELAKE,
        **dict.fromkeys(("znver4", "znver5"), _ICELAKE | {"avx512bf16"}),
        "sapphirerapids": _ICELAKE | {"avx512bf16", "avx512fp16"},
    },
    "aarch64": {"generic": frozenset({"neon"})},
}
"""The CPUs that may be named, with their features. LLVM aborts on an unknown name, and cannot list a CPU's features."""


def target() -> Target:
    return _target(settings.target_cpu())


@cache
def _target(name: str | None) -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    has = frozenset(feature for feature, present in features.items() if present)
    if name is None:
        return Target(triple, llvm.get_host_cpu_name(), has, frozenset(features) - has)
    known = CPUS.get(triple.partition("-")[0], {})
    if name not in known:
        raise Error(f"LOWTIDE_TARGET={name} is not a CPU that Lowtide knows here; choose from {', '.join(known)}")
    if missing := known[name] - has:
        raise Error(f"LOWTIDE_TARGET={name} needs {', '.join(sorted(missing))}, which this CPU does not have")
    return Target(triple, name, known[name], frozenset(features) - has)


def named(cpu: str) -> Target:
    """Returns the target for any CPU that Lowtide knows, for code that will run elsewhere."""
    machine, name = ("aarch64", "generic") if cpu == "aarch64" else ("x86_64", cpu)
    if name not in CPUS[machine]:
        raise Error(f"{cpu} is not a CPU that Lowtide knows; choose from {', '.join(CPUS['x86_64'])}, aarch64")
    return Target(f"{machine}-unknown-linux-gnu", name, CPUS[machine][name])
