"""Functions of a large kernel, typed by their annotations and compiled into that kernel's own library.

Numba gives each function a library, and optimises its callees again inside it. Over several levels of calls, that takes
most of the time to compile.
"""

import typing
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.cpu import FastMathOptions
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin

from fastgd._jit.compile import OPTIONS, Function
from fastgd._jit.structs import numba_type


def procedure(function: Function) -> Function:
    """Let compiled code call `function`. It is treated as if it began with `keep_small`.

    A `helper` that called one would get a copy of its own, so helpers should not.
    """
    *arguments, result = map(numba_type, typing.get_type_hints(function, include_extras=True).values())
    signature = result(*arguments)

    class Typing(ConcreteTemplate):
        key, cases, unsafe_casting = staticmethod(function), (signature,), False

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        library = context.active_code_library
        included = vars(library).setdefault("procedures", {})
        if function not in included:
            flags = compiler.Flags()
            flags.error_model, flags.fastmath = OPTIONS["error_model"], FastMathOptions(OPTIONS["fastmath"])
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
            compiled = compiler.compile_internal(
                context.typing_context, context, library, function, signature.args, result, flags, {}
            )
            included[function] = compiled.fndesc
            library.get_function(compiled.fndesc.llvm_func_name).add_function_attribute("optsize")
        return context.call_internal(builder, included[function], signature, values)

    return function
