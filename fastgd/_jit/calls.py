"""Calls that Numba has no syntax for: by address, across threads, to the clock, and back into Python for Ctrl-C."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# (team, task, job, count): returns whether any task failed. A team's first field is such a function's address.
TEAM_SIGNATURE = types.boolean(types.intp, types.intp, types.intp, types.intp)
_TASK = types.none(types.intp, types.intp)  # (job, index)


def caller(result: Any) -> Any:
    """Make `call(address, *arguments)`, for a `Callee` or a `Kernel` that takes exactly such arguments."""

    @intrinsic
    def call(typing: Any, address: Any, *arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = cgutils.unpack_tuple(builder, values[1])
            return _call_or_raise(context, builder, values[0], result(*arguments), operands)

        return result(types.intp, types.StarArgTuple.from_types(arguments)), emit

    return call


call_kernel = caller(types.float64)


def _call(context: Any, builder: Any, address: Any, signature: Any, values: Any) -> Any:
    """Returns the status and the result."""
    convention, kinds = context.call_conv, (signature.return_type, signature.args)
    function = builder.inttoptr(address, convention.get_function_type(*kinds).as_pointer())
    return convention.call_function(builder, function, *kinds, values)


def _call_or_raise(context: Any, builder: Any, *call: Any) -> Any:
    status, result = _call(context, builder, *call)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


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
        task_address = builder.ptrtoint(function, cgutils.intp_t)
        job_address = builder.ptrtoint(cgutils.alloca_once_value(builder, arguments), cgutils.intp_t)
        with builder.if_else(cgutils.is_null(builder, team_address)) as (alone, together):
            with alone, cgutils.for_range(builder, tasks) as loop:
                _call_or_raise(context, builder, task_address, _TASK, [job_address, loop.index])
            with together:
                spread = builder.load(builder.inttoptr(team_address, cgutils.intp_t.as_pointer()))
                launch = [team_address, task_address, job_address, tasks]
                has_failed = _call_or_raise(context, builder, spread, TEAM_SIGNATURE, launch)
                with cgutils.if_unlikely(builder, has_failed):
                    context.call_conv.return_user_exc(builder, RuntimeError, ("a parallel task failed",))

    return types.none(types.intp, types.intp, task, job), emit


def _task_function(context: Any, module: Any, task: Any, signature: Any, job_type: Any) -> Any:
    """Wrap a task as `(job address, index)`, the one form that a team can call."""
    prototype = context.call_conv.get_function_type(_TASK.return_type, _TASK.args)
    function = ir.Function(module, prototype, module.get_unique_name("task"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    job_address, index = context.call_conv.get_arguments(function)
    job = builder.load(builder.inttoptr(job_address, job_type.as_pointer()))
    context.get_function(task, signature)(builder, [index, *cgutils.unpack_tuple(builder, job)])
    context.call_conv.return_native_none(builder)
    return function


@intrinsic
def run_task(typing: Any, task: Any, job: Any, index: Any) -> Any:
    """Run one task of a `for_each`. Returns 1 if it raised, since an exception on another thread would vanish."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        status, _ = _call(context, builder, values[0], _TASK, values[1:])
        return builder.zext(status.is_error, cgutils.intp_t)

    return types.intp(types.intp, types.intp, types.intp), emit


@intrinsic
def on_each_thread(typing: Any, task: Any, job: Any, threads: Any) -> Any:
    """Run `task(index, *job)` on so many of the threads of Numba's pool, once on each. The task must not raise.

    This is the call that `prange` ends in. A `prange` loop would add a schedule, allocations and 0.7 s of compiling.
    """
    task_signature = typing.resolve_function_type(task, (types.intp, *job), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        word, words, module = cgutils.intp_t, cgutils.intp_t.as_pointer(), builder.module
        function = _task_function(context, module, task, task_signature, values[1].type)
        # The pool divides the inner loop of a ufunc. Its one array starts at address 0 and has a stride of 1.
        loop = ir.Function(module, ir.FunctionType(ir.VoidType(), [words] * 4), module.get_unique_name("loop"))
        loop.linkage, inner = "internal", ir.IRBuilder(loop.append_basic_block())
        starts, lengths, _, shared = loop.args
        with cgutils.for_range(inner, inner.load(lengths)) as each:
            arguments = [inner.ptrtoint(shared, word), inner.add(inner.load(starts), each.index)]
            _call(context, inner, inner.ptrtoint(function, word), _TASK, arguments)
        inner.ret_void()

        start_length_stride = (cgutils.alloca_once_value(builder, each) for each in (word(0), values[2], word(1)))
        job_address = cgutils.alloca_once_value(builder, values[1])
        launch = [loop, *start_length_stride, job_address, word(0), word(1), builder.trunc(values[2], cgutils.int32_t)]
        _call_c(builder, "numba_parallel_for", ir.VoidType(), *launch)

    return types.none(task, job, types.intp), emit


@intrinsic
def pool_size(typing: Any) -> Any:
    """`numba.get_num_threads()`, which would be compiled as a function of its own."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        return builder.sext(_call_c(builder, "get_num_threads", cgutils.int32_t), cgutils.intp_t)

    return types.intp(), emit


def _call_c(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


@intrinsic
def clock(typing: Any) -> Any:
    """The time of day in seconds, from the one fine clock of standard C."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name, in_utc = "_timespec64_get" if sys.platform == "win32" else "timespec_get", cgutils.int32_t(1)
        now = cgutils.alloca_once(builder, ir.ArrayType(cgutils.intp_t, 2))
        _call_c(builder, name, cgutils.int32_t, now, in_utc)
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
        gil = python.gil_ensure()
        raised = _call_c(builder, "PyErr_CheckSignals", cgutils.int32_t)
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, raised)):
            context.call_conv.return_exc(builder)

    return types.none(), emit
