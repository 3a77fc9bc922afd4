"""Plain functions that compiled code may call. Each is compiled into its caller's module, as `pipeline` describes."""

import typing
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, register_jitable

from fastgd._jit import lowering
from fastgd._jit.inference import OPTIONS, Typed, typed
from fastgd._jit.structs import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

REORDER_SUMS = {"contract", "reassoc"}
_INLINED, _APART = ("alwaysinline",), ("noinline", "optsize")


def _register(function: Function, signature_for: Any, body_for: Any, attributes: tuple[str, ...]) -> Function:
    class Typing(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature_for(self.context, arguments)

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return lowering.call(context, builder, body_for(signature.args), values, attributes)

    return function


def _for_any_types(function: Function, choose: Callable[..., Any], attributes: tuple[str, ...]) -> Function:
    def body_for(arguments: Any) -> Typed:
        arguments = tuple(map(types.unliteral, arguments))
        return typed(choose(*arguments), arguments)

    def signature_for(context: Any, arguments: Any) -> Any:
        body = body_for(arguments)
        return body.result(*body.arguments)

    return _register(function, signature_for, body_for, attributes)


def helper(function: Function) -> Function:
    """Inlined, for whatever types it is given. From Python it stays the plain function."""
    return _for_any_types(function, lambda *_: function, _INLINED)


def helper_unless(substitute: Callable[..., Any]) -> Callable[[Function], Function]:
    """A `helper`, but for the types of arguments for which `substitute` returns another function."""
    return lambda function: _for_any_types(function, lambda *kinds: substitute(*kinds) or function, _INLINED)


def linked(function: Function) -> Function:
    """Like `helper`, but too large to inline. It is treated as if it began with `keep_small`."""
    return _for_any_types(function, lambda *_: function, _APART)


def procedure(function: Function) -> Function:
    """Like `linked`, but with the one signature that its annotations give."""
    *arguments, result = map(numba_type, typing.get_type_hints(function, include_extras=True).values())

    def signature_for(context: Any, given: Any) -> Any:
        return context.resolve_overload(function, [result(*arguments)], given, {}, unsafe_casting=False)

    return _register(function, signature_for, lambda _: typed(function, tuple(arguments), result), _APART)


def reduction(function: Function) -> Function:
    """Inlined, and the compiler may reorder its sums, and so vectorise them."""
    return register_jitable(**OPTIONS | {"fastmath": REORDER_SUMS}, forceinline=True, no_cfunc_wrapper=True)(function)


@intrinsic
def keep_small(typing: Any) -> Any:
    """Ask the compiler not to unroll or vectorise the calling function. For bookkeeping, whose loops are short, that
    would cost seconds to compile and make it slower."""
    return types.none(), lambda context, builder, *_: builder.function.attributes.add("optsize")
