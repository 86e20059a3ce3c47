"""The instruction sets that kernels are generated for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Isa:
    name: str
    lanes: int  # 32-bit elements in a vector
    registers: int  # vector registers

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def has_masks(self) -> bool:
        """Whether it has mask registers and embedded broadcasts."""
        return self.name == "avx512"


AVX2 = Isa("avx2", lanes=8, registers=16)
AVX512 = Isa("avx512", lanes=16, registers=32)
ISAS = (AVX2, AVX512)

# What only some CPUs of an instruction set have. "vnni" is AVX-VNNI with avx2, and AVX512-VNNI
# with avx512; "bf16" is AVX512-BF16. The order is that of drupe_feature's bits, and is fixed.
FEATURES = ("vnni", "bf16")
