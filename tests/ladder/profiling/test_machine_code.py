"""What is read from an assembly listing."""

import pytest

from fastgd._ladder.profiling import machine_code

# An outer loop round a wide dot product and its scalar remainder, and then a loop that is nested less deeply.
NEST = """
descend:
.LBB0_1:
    vxorpd %xmm0, %xmm0, %xmm0
.LBB0_2:
    vfmadd231pd (%rax), %ymm1, %ymm0
    jne .LBB0_2
.LBB0_3:
    vfmadd231sd (%rax), %xmm1, %xmm0
    jne .LBB0_3
    jne .LBB0_1
.LBB0_4:
    vdivpd %zmm1, %zmm2, %zmm0
    jne .LBB0_4
    retq
"""


def test_simd_width_is_read_from_arithmetic_alone():
    listings = [
        "vfmadd231pd (%rax), %zmm1, %zmm2",
        "vaddpd %ymm0, %ymm1, %ymm2",
        "fmla v0.2d, v1.2d, v2.2d",
        "vmovupd %zmm0, (%rax)\nvaddsd %xmm0, %xmm1",
    ]
    assert list(map(machine_code.simd_bits, listings)) == [512, 256, 128, 0]


@pytest.mark.parametrize(
    ("instruction", "numbers"),
    [
        ("vmulps %zmm0, %zmm1, %zmm2", 16),
        ("addsd %xmm0, %xmm1", 1),
        ("fadd v0.4s, v1.4s, v2.4s", 4),
        ("fmul d0, d1, d2", 1),
    ],
)
def test_how_many_numbers_an_instruction_takes(instruction, numbers):
    assert machine_code.arithmetic(instruction).numbers == numbers


def test_the_innermost_loop_is_the_widest_of_the_deepest():
    assert machine_code.innermost_loops(NEST) == [[".LBB0_2:", "vfmadd231pd (%rax), %ymm1, %ymm0", "jne .LBB0_2"]]
