"""Arrays and tuples of them behind one pointer. A kernel that only hands X on then compiles once for all its types."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from fastgd._base.types import Array
from fastgd._jit.simd.memory import array_ir
from fastgd._jit.structs import address_of, holding

Handle = Any  # for annotations: in compiled code, a pointer to what `sealed` made


class HandleType(types.Type):
    def __init__(self, contents: Any) -> None:
        super().__init__(f"fastgd.handle({contents})")
        self.contents = contents


@register_model(HandleType)
class _HandleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: HandleType) -> None:
        super().__init__(manager, kind, ir.IntType(64).as_pointer())


def _integers(value: Any) -> list[int]:
    if isinstance(value, np.ndarray):
        return [address_of(value), *value.shape]
    return [each for item in value for each in _integers(item)] if isinstance(value, tuple) else [value]


def sealed(value: Any) -> Array:
    """The address and shape of each contiguous array, and any integers. Only this process can use them."""
    integers = _integers(value)
    return holding(value, struct.pack(f"{len(integers)}q", *integers)).view(np.intp)


@intrinsic
def opened(typing: Any, handle: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def integers() -> Iterator[Any]:
            place = values[0]
            while True:
                yield builder.load(place)
                place = builder.gep(place, [cgutils.intp_t(1)])

        def build(kind: Any) -> Any:
            if isinstance(kind, types.Array):
                data = builder.inttoptr(next(source), context.get_data_type(kind.dtype).as_pointer())
                return array_ir(context, builder, kind, data, [next(source) for _ in range(kind.ndim)])
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(item) for item in kind])
            return next(source)

        source = integers()
        return build(handle.contents)

    return handle.contents(handle), emit
