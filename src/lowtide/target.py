"""What the optimiser knows about a CPU: data only."""

from dataclasses import dataclass

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    """LLVM's names for the instruction sets that the CPU has."""
    lacks: frozenset[str] = frozenset()
    """The features that a CPU of this name might be expected to have, but that this one does not."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.features >= _AVX512

    @property
    def lanes(self) -> int:
        """Returns the number of 32-bit elements in a vector register."""
        return 16 if self.has_avx512 else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_avx512 else 32

    @property
    def caches(self) -> tuple[int, int]:
        """Returns the bytes of data that one core's first-level and second-level caches hold."""
        first, second = _CACHES.get(self.cpu, (32, 1024 if self.has_avx512 else 512))
        return first << 10, second << 10

    @property
    def converts_f16(self) -> bool:
        return "f16c" in self.features or not self.is_x86

    @property
    def has_bf16_dot(self) -> bool:
        return self.has_avx512 and "avx512bf16" in self.features

    @property
    def has_int8_dot(self) -> bool:
        return ("avx512vnni" if self.has_avx512 else "avxvnni") in self.features


_AVX512 = frozenset({"avx512f", "avx512vl", "avx512bw", "avx512dq"})
_CACHES = {
    **dict.fromkeys(("haswell", "broadwell", "skylake"), (32, 256)),
    **dict.fromkeys(("icelake-server", "alderlake"), (48, 1280)),
    **dict.fromkeys(("sapphirerapids", "emeraldrapids", "graniterapids", "raptorlake"), (48, 2048)),
    "znver5": (48, 1024),
    **dict.fromkeys(("neoverse-n1", "neoverse-v1", "neoverse-v2"), (64, 1024)),
}
"""The KiB of the first two levels of cache, for the CPUs that differ from the rest of their generation."""
