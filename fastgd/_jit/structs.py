"""Records that compiled code reads and writes in place, as C does a struct.

One address stands for all the fields. A named tuple is copied at each call instead, and takes microseconds to unbox.
"""

import dataclasses
import struct
import typing
from typing import Annotated, Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import mviewbuf, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

from fastgd._base.types import Array

Record = TypeVar("Record")

# The fields' types, besides `int`, `float` and other records. Each takes 8 bytes. Python gives an array, or None.
Pointer = Annotated[Any, types.CPointer(types.float64)]
Indices = Annotated[Any, types.CPointer(types.intp)]
# These are stored as a distance from the struct, in words, so that a copy of it has scratch memory of its own.
Scratch = Annotated[Any, types.CPointer(types.float64), "relative"]
ScratchIndices = Annotated[Any, types.CPointer(types.intp), "relative"]


class _Reference(types.Type):
    def __init__(self, layout: type) -> None:
        super().__init__(f"fastgd.{layout.__name__}*")
        self.layout = layout


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, ir.DoubleType().as_pointer())


@typing.dataclass_transform()
def record(layout: type[Record]) -> type[Record]:
    """Make a dataclass that `words` can store, and `viewer` can show to compiled code."""
    made: Any = dataclasses.dataclass(layout)
    made._places = {field.name: (place, field.type) for place, field in enumerate(dataclasses.fields(made))}
    made._format = struct.Struct("".join("d" if kind is float else "q" for _, kind in made._places.values()))
    made._pointers = [place for place, kind in made._places.values() if kind in (Pointer, Indices)]
    return made


def address_of(array: Array) -> int:
    """`array.ctypes.data`, in a third of the time."""
    return mviewbuf.memoryview_get_buffer(array, True)


class _Words(bytes):
    """Keeps alive the arrays whose addresses it holds."""

    owner: Any


def holding(owner: Any, packed: bytes) -> Array:
    memory = _Words(packed)
    memory.owner = owner
    return np.frombuffer(memory)


def words(value: Any) -> Array:
    """A record as compiled code sees it."""
    fields = list(value.__dict__.values())
    for place in value._pointers:
        fields[place] = 0 if fields[place] is None else address_of(fields[place])
    return holding(value, value._format.pack(*fields))


def numba_type(annotation: Any) -> Any:
    """Of a number, a pointer, a record, or a tuple of those."""
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    if typing.get_origin(annotation) is tuple:
        return types.Tuple(list(map(numba_type, typing.get_args(annotation))))
    plain = {int: types.intp, float: types.float64, bool: types.boolean, type(None): types.none}
    return plain.get(annotation) or _Reference(annotation)


def viewer(layout: type) -> Any:
    """Make `view(place)`, which gives compiled code the record at a pointer or an address."""

    @intrinsic
    def view(typing: Any, place: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convert = builder.inttoptr if isinstance(place, types.Integer) else builder.bitcast
            return convert(values[0], context.get_value_type(signature.return_type))

        return _Reference(layout)(place), emit

    return view


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: Any, name: str) -> Any:
        return numba_type(reference.layout._places[name][1])


def _slot(builder: Any, start: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


@lower_getattr_generic(_Reference)
def _get(context: Any, builder: Any, reference: Any, start: Any, name: str) -> Any:
    place, annotation = reference.layout._places[name]
    kind = context.get_value_type(numba_type(annotation))
    if "relative" not in getattr(annotation, "__metadata__", ()):
        return builder.load(_slot(builder, start, cgutils.intp_t(place), kind))
    distance = builder.load(_slot(builder, start, cgutils.intp_t(place), cgutils.intp_t))
    return builder.bitcast(builder.gep(start, [distance]), kind)


@lower_setattr_generic(_Reference)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    place, annotation = signature.args[0].layout._places[name]
    value = context.cast(builder, values[1], signature.args[1], numba_type(annotation))
    builder.store(value, _slot(builder, values[0], cgutils.intp_t(place), value.type))
