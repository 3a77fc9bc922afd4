"""The inner loop of a Gram matrix, in either precision. In float32, a vector holds twice as many numbers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastgd._jit.simd.vectors import LANES, STRIP, VECTOR_IR, shuffle, strip, tile

_POINTER = types.CPointer(types.float64)
_SINGLES_IR = ir.VectorType(ir.FloatType(), 2 * LANES)


def _dot_products(element: Any) -> Any:
    @intrinsic
    def products(typing: Any, three: Any, others: Any, spacing: Any, length: Any) -> Any:
        """Three columns against `LANES` others, as a tile for each of the three, whose row sums are the products.

        On AVX2 the sums and four operands fill the registers exactly, so the order of the loads is spelt out.
        """

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def load(columns: Any, k: int, i: Any) -> Any:
                start = builder.gep(columns, [builder.add(builder.mul(values[2], cgutils.intp_t(k)), i)])
                return builder.load(builder.bitcast(start, element.as_pointer()), align=8)

            sums = [[cgutils.alloca_once_value(builder, element(None)) for _ in range(LANES)] for _ in range(3)]
            with cgutils.for_range_slice(builder, cgutils.intp_t(0), values[3], cgutils.intp_t(LANES)) as (i, _):
                shared = [load(values[0], k, i) for k in range(3)]
                for j in range(LANES):
                    other = load(values[1], j, i)
                    for own, factor in zip(sums, shared, strict=True):
                        product = builder.fmul(other, factor, flags=("contract",))
                        builder.store(builder.fadd(builder.load(own[j]), product, flags=("contract",)), own[j])
            tiles = [
                cgutils.pack_array(builder, [_as_doubles(builder, builder.load(each)) for each in own]) for own in sums
            ]
            return context.make_tuple(builder, signature.return_type, tiles)

        return types.UniTuple(tile, 3)(_POINTER, _POINTER, types.intp, types.intp), emit

    return products


def _as_doubles(builder: Any, sums: Any) -> Any:
    if sums.type == VECTOR_IR:
        return sums
    halves = (shuffle(builder, sums, sums, list(range(at, at + LANES))) for at in (0, LANES))
    return builder.fpext(builder.fadd(*halves), VECTOR_IR)


double_products, single_products = _dot_products(VECTOR_IR), _dot_products(_SINGLES_IR)


@intrinsic
def write_singles(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """A strip, rounded to float32, which takes half the words."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        singles = builder.fptrunc(values[2], ir.VectorType(ir.FloatType(), STRIP))
        builder.store(singles, builder.bitcast(builder.gep(values[0], [values[1]]), singles.type.as_pointer()), align=8)

    return types.none(_POINTER, types.intp, strip), emit
