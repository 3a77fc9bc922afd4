"""Calls that Numba has no syntax for: by address, across threads, to the clock, and back into Python for Ctrl-C."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# (team, task, job, count): returns how many tasks failed. A team's first field is such a function's address.
TEAM_SIGNATURE = types.intp(types.intp, types.intp, types.intp, types.intp)
_TASK_ARGUMENTS = (types.intp, types.intp)


def caller(result: Any) -> Any:
    """Make `call(address, *arguments)`, which runs a `CFunction` that takes exactly such arguments."""

    @intrinsic
    def call(typing: Any, address: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return _call_address(context, builder, result, values[0], cgutils.unpack_tuple(builder, values[1]))

        return result(types.intp, types.StarArgTuple.from_types(arguments)), emit

    return call


def _call_address(context: Any, builder: Any, result: Any, address: Any, arguments: Any) -> Any:
    prototype = ir.FunctionType(context.get_value_type(result), [value.type for value in arguments])
    return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


@intrinsic
def call_kernel(typing: Any, address: Any, *arguments: Any) -> Any:
    """Run the `Kernel` at this address, which returns a float. Unlike a callback's, its exceptions propagate."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention, operands = context.call_conv, cgutils.unpack_tuple(builder, values[1])
        function = builder.inttoptr(values[0], convention.get_function_type(types.float64, arguments).as_pointer())
        status, result = convention.call_function(builder, function, types.float64, arguments, operands)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.intp, types.StarArgTuple.from_types(arguments)), emit


@intrinsic
def for_each(typing: Any, team: Any, count: Any, task: Any, job: Any) -> Any:
    """Run `task(index, *job)` for each index below `count`, on a team from `threads.team_of`.

    This is `prange`, with the loop compiled once and apart from its body. A kernel thus needs no serial version for
    small work or forked children, and its results are bit-identical for any thread count.
    """
    task_signature = typing.resolve_function_type(task, (types.intp, *job), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        team_address, tasks, _, arguments = values
        function = _task_function(context, builder.module, task, task_signature, arguments.type)
        job_address = builder.ptrtoint(cgutils.alloca_once_value(builder, arguments), cgutils.intp_t)
        with builder.if_else(cgutils.is_null(builder, team_address)) as (alone, together):
            with alone, cgutils.for_range(builder, tasks) as loop:
                status = _call_task(context, builder, function, job_address, loop.index)
                with cgutils.if_unlikely(builder, status.is_error):
                    context.call_conv.return_status_propagate(builder, status)
            with together:
                spread = builder.load(builder.inttoptr(team_address, cgutils.intp_t.as_pointer()))
                launch = [team_address, builder.ptrtoint(function, cgutils.intp_t), job_address, tasks]
                failures = _call_address(context, builder, types.intp, spread, launch)
                with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failures)):
                    context.call_conv.return_user_exc(builder, RuntimeError, ("a parallel task failed",))

    return types.none(types.intp, types.intp, task, job), emit


def _task_function(context: Any, module: Any, task: Any, signature: Any, job_type: Any) -> Any:
    """Wrap a task as `(job address, index)`, the one form that a team can call."""
    prototype = context.call_conv.get_function_type(types.none, _TASK_ARGUMENTS)
    function = ir.Function(module, prototype, module.get_unique_name("task"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    job_address, index = context.call_conv.get_arguments(function)
    job = builder.load(builder.inttoptr(job_address, job_type.as_pointer()))
    context.get_function(task, signature)(builder, [index, *cgutils.unpack_tuple(builder, job)])
    context.call_conv.return_native_none(builder)
    return function


def _call_task(context: Any, builder: Any, function: Any, job: Any, index: Any) -> Any:
    return context.call_conv.call_function(builder, function, types.none, _TASK_ARGUMENTS, [job, index])[0]


@intrinsic
def run_task(typing: Any, task: Any, job: Any, index: Any) -> Any:
    """Run one task of a `for_each`. Returns 1 if it raised, since an exception inside `prange` would vanish."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        prototype = context.call_conv.get_function_type(types.none, _TASK_ARGUMENTS)
        status = _call_task(context, builder, builder.inttoptr(values[0], prototype.as_pointer()), *values[1:])
        return builder.zext(status.is_error, cgutils.intp_t)

    return types.intp(types.intp, types.intp, types.intp), emit


@intrinsic
def clock(typing: Any) -> Any:
    """The time of day in seconds, from the one fine clock of standard C."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name, in_utc = "_timespec64_get" if sys.platform == "win32" else "timespec_get", cgutils.int32_t(1)
        now = cgutils.alloca_once(builder, ir.ArrayType(cgutils.intp_t, 2))
        prototype = ir.FunctionType(cgutils.int32_t, [now.type, cgutils.int32_t])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [now, in_utc])
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(now), 2)
        nanoseconds = builder.trunc(rest, cgutils.int32_t)  # a `long`, whose width varies
        whole, part = (builder.sitofp(value, ir.DoubleType()) for value in (seconds, nanoseconds))
        return builder.fadd(whole, builder.fmul(part, ir.DoubleType()(1e-9)))

    return types.float64(), emit


@intrinsic
def check_signals(typing: Any) -> Any:
    """Run Python's signal handlers, and leave the kernel with whatever they raise. Takes the GIL, so call it rarely."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        python = context.get_python_api(builder)
        prototype = ir.FunctionType(ir.IntType(32), [])
        check = cgutils.get_or_insert_function(builder.module, prototype, "PyErr_CheckSignals")
        gil = python.gil_ensure()
        raised = builder.call(check, [])
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, raised)):
            context.call_conv.return_exc(builder)

    return types.none(), emit
