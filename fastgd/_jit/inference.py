"""From a Python function to Numba's typed IR, for code in which each variable has one type."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba.core import bytecode, compiler, interpreter, ir, registry, typed_passes
from numba.core.cpu import FastMathOptions
from numba.core.rewrites.static_getitem import RewriteConstGetitems
from numba.core.targetconfig import ConfigStack

# Kernels write into their caller's arrays, so they need no reference counts (`_nrt`), which threads would contend for.
# Fast-math is a named subset because the full set deletes NaN checks.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
FLAGS = compiler.Flags()
FLAGS.error_model, FLAGS.fastmath, FLAGS.nrt = OPTIONS["error_model"], FastMathOptions(OPTIONS["fastmath"]), False


class Typed(NamedTuple):
    code: Any  # a `FunctionIR`
    arguments: tuple[Any, ...]
    variables: Any  # their types, by name
    result: Any
    calls: Any  # their signatures, by expression


@functools.cache
def typing_context() -> Any:
    """Numba's, but it remembers its answers. To type `i + 1`, it tries dozens of templates."""
    context = copy.copy(registry.cpu_target.typing_context)
    resolve = context.resolve_function_type
    remembered = functools.cache(lambda function, arguments: resolve(function, arguments, {}))

    def resolve_function_type(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, str):  # a constant index is an argument, and a slice has no hash
            return resolve(function, arguments, keywords)
        return remembered(function, tuple(arguments))

    context.resolve_function_type = resolve_function_type
    context.resolve_getattr = functools.cache(context.resolve_getattr)
    return context


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, code: Any) -> Any:
        """The others are for `with`, `try` and dicts. This one is for `(*items, more)`."""
        return interpreter.peep_hole_list_to_tuple(code)


def _through_temporaries(block: Any) -> Iterator[Any]:
    """After a bare `j = LANES`, Numba would take j's type to be that one number."""
    for each in block.body:
        if isinstance(each, ir.Assign) and isinstance(each.value, (ir.Global, ir.FreeVar)) and not each.target.is_temp:
            temporary = block.scope.make_temp(each.loc)
            yield ir.Assign(each.value, temporary, each.loc)
            yield ir.Assign(temporary, each.target, each.loc)
        else:
            yield each


def infer(identity: Any, arguments: tuple[Any, ...], result: Any) -> Typed:
    code = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    constant_indices = RewriteConstGetitems()  # by which a tuple's items may differ in type
    for label, block in code.blocks.items():
        block.body = list(_through_temporaries(block))
        if constant_indices.match(code, block, None, None):
            code.blocks[label] = constant_indices.apply()
    with ConfigStack().enter(FLAGS):
        contexts = typing_context(), registry.cpu_target.target_context
        found = typed_passes.type_inference_stage(*contexts, code, arguments, result)
    return Typed(code, arguments, found.typemap, found.return_type, found.calltypes)


@functools.cache
def typed(function: Callable[..., Any], arguments: tuple[Any, ...], result: Any = None) -> Typed:
    """Once in a process, however many kernels call the function."""
    return infer(bytecode.FunctionIdentity.from_function(function), arguments, result)
