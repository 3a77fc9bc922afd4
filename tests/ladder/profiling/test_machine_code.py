"""What is read from compiled code about the machine."""

from fastgd._ladder.profiling import machine


def test_simd_width_is_read_from_arithmetic_alone():
    listings = [
        "vfmadd231pd (%rax), %zmm1, %zmm2",
        "vaddpd %ymm0, %ymm1, %ymm2",
        "fmla v0.2d, v1.2d, v2.2d",
        "vmovupd %zmm0, (%rax)\nvaddsd %xmm0, %xmm1",
    ]
    assert list(map(machine.simd_bits, listings)) == [512, 256, 128, 0]
