"""Explicit SIMD values for Numba: a vector of `LANES` numbers, and a tile of `LANES` such vectors.

Both take Python's arithmetic, and broadcast as NumPy arrays of shape (LANES,) and (LANES, LANES) would. Sums are made
in the order written, so results do not depend on the optimiser's choices or on where an array lies in memory.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastgd._jit import target

LANES = 8 if "avx512f" in target.FEATURES else 4  # float64 values in a vector

VECTOR_IR = ir.VectorType(ir.DoubleType(), LANES)
_TILE_IR = ir.ArrayType(VECTOR_IR, LANES)
_FUSE = ("contract",)

# For annotations: at run time these exist only inside compiled code.
Vector = Any


class SimdType(types.Type):
    def __init__(self, name: str, ir_type: Any) -> None:
        super().__init__(f"fastgd.{name}")
        self.ir_type = ir_type


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: SimdType) -> None:
        super().__init__(manager, numba_type, numba_type.ir_type)


vector = SimdType("vector", VECTOR_IR)
tile = SimdType("tile", _TILE_IR)
mask = SimdType("mask", ir.VectorType(ir.IntType(1), LANES))
# Four vectors as one. Each operation on it is four independent instructions, which hides the latency of a long formula.
STRIP = 4 * LANES
strip = SimdType("strip", ir.VectorType(ir.DoubleType(), STRIP))
_MASKS = {vector: mask, strip: SimdType("strip_mask", ir.VectorType(ir.IntType(1), STRIP))}


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(cgutils.int32_t, len(picks)), picks))


def splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, cgutils.int32_t(0))
    return shuffle(builder, single, single, [0] * lanes)


def as_vector(context: Any, builder: Any, value: Any, kind: Any, lanes: int = LANES) -> Any:
    return value if kind in _MASKS else splat(builder, context.cast(builder, value, kind, types.float64), lanes)


def rows_of(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, row) for row in range(LANES)]


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}"), arguments)


def _define(operation: Any, emit: Callable[..., Any], arity: int = 2, compares: bool = False) -> None:
    """Give vectors and tiles an elementwise operation. Unlike `@overload`, direct lowering compiles no function."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, operands: Any, keywords: Any) -> Any:
            simd = [kind for kind in (tile, vector, strip) if kind in operands]
            if simd and all(kind in simd or isinstance(kind, types.Number) for kind in operands):
                return (_MASKS[simd[0]] if compares else simd[0])(*operands)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = list(zip(values, signature.args, strict=True))
        if signature.return_type != tile:
            lanes = signature.return_type.ir_type.count
            return emit(builder, *(as_vector(context, builder, value, kind, lanes) for value, kind in pairs))
        operands = [
            rows_of(builder, value) if kind == tile else [as_vector(context, builder, value, kind)] * LANES
            for value, kind in pairs
        ]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    mixtures = [(SimdType, SimdType), (SimdType, types.Number), (types.Number, SimdType)]
    for kinds in mixtures if arity == 2 else [(SimdType,)]:
        lower_builtin(operation, *kinds)(lower)


def _arithmetic(instruction: str, builder: Any, left: Any, right: Any) -> Any:
    return getattr(builder, instruction)(left, right, flags=_FUSE)


def _comparison(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.fcmp_ordered(symbol, left, right)


_add = functools.partial(_arithmetic, "fadd")
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), functools.partial(_arithmetic, _instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), functools.partial(_comparison, _symbol), compares=True)
_define(operator.neg, lambda builder, x: builder.fneg(x), arity=1)
_define(math.sqrt, lambda builder, x: call_llvm(builder, f"sqrt.v{x.type.count}f64", x.type, x), arity=1)
_define(abs, lambda builder, x: call_llvm(builder, f"fabs.v{x.type.count}f64", x.type, x), arity=1)


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, without a branch, for a number or for each lane."""
    result = next((kind for kind, own in _MASKS.items() if own == condition), types.float64)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values[1:], (chosen, otherwise), strict=True)
        if result in _MASKS:
            lanes = result.ir_type.count
            return builder.select(
                values[0], *(as_vector(context, builder, value, kind, lanes) for value, kind in pairs)
            )
        return builder.select(values[0], *(context.cast(builder, *pair, types.float64) for pair in pairs))

    return result(condition, chosen, otherwise), emit


@intrinsic
def full(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return vector(types.float64), lambda context, builder, _, values: splat(builder, values[0])


@intrinsic
def full_strip(typing: Any, value: Any) -> Any:
    return strip(types.float64), lambda context, builder, _, values: splat(builder, values[0], STRIP)


@intrinsic
def zero_tile(typing: Any) -> Any:
    return tile(), lambda *_: _TILE_IR(None)


def first_lanes_ir(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
    return builder.icmp_signed("<", lanes, splat(builder, count))


@intrinsic
def first_lanes(typing: Any, count: Any) -> Any:
    """A mask that is true in the first `count` lanes."""
    return mask(types.intp), lambda context, builder, _, values: first_lanes_ir(builder, values[0])


def _across_lanes(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            left = values[0]
            while (half := left.type.count // 2) > 0:
                left = combine(builder, *(shuffle(builder, left, left, list(range(at, at + half))) for at in (0, half)))
            return builder.extract_element(left, cgutils.int32_t(0))

        return types.float64(value), emit

    return reduce


# The sum of the lanes of a vector or a strip, and the least of them.
total = _across_lanes(lambda builder, x, y: builder.fadd(x, y))
least = _across_lanes(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))


@intrinsic
def folded(typing: Any, value: Any) -> Any:
    """The sum of a strip's four vectors."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = (shuffle(builder, values[0], values[0], list(range(at, at + LANES))) for at in range(0, STRIP, LANES))
        return functools.reduce(functools.partial(_add, builder), parts)

    return vector(strip), emit


@intrinsic
def column_sums(typing: Any, value: Any) -> Any:
    """The sum of a tile's rows. Added one after another, so that a product of tiles fuses into multiply-adds."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return functools.reduce(functools.partial(_add, builder), rows_of(builder, values[0]))

    return vector(tile), emit


def _interleave(builder: Any, first: Any, second: Any, width: int) -> list[Any]:
    """Swap the odd groups of `width` lanes in `first` with the even groups in `second`: one level of a transpose."""
    even = [LANES + lane - width if lane & width else lane for lane in range(LANES)]
    return [shuffle(builder, first, second, [lane + shift for lane in even]) for shift in (0, width)]


@intrinsic
def row_sums(typing: Any, value: Any) -> Any:
    """A vector whose lane i is the sum of a tile's row i: a transpose that halves its work by adding as it goes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows, width = rows_of(builder, values[0]), 1
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows, width = [builder.fadd(*_interleave(builder, *pair, width)) for pair in pairs], 2 * width
        return rows[0]

    return vector(tile), emit


def transposed_ir(builder: Any, rows: list[Any]) -> list[Any]:
    for width in (1 << level for level in range(LANES.bit_length() - 1)):
        for row in (row for row in range(LANES) if not row & width):
            rows[row], rows[row + width] = _interleave(builder, rows[row], rows[row + width], width)
    return rows


@intrinsic
def transposed(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, transposed_ir(builder, rows_of(builder, values[0])))

    return tile(tile), emit
