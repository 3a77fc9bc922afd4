"""From typed IR to LLVM's. Numba's own rules give each operation its meaning."""

import collections
from typing import Any

from numba import types
from numba.core import cgutils, compiler, fastmathpass, funcdesc, ir, lowering
from numba.core.targetconfig import ConfigStack

from fastgd._jit.inference import FLAGS, Typed, typing_context


class Lower(lowering.Lower):
    """Numba's, without the bookkeeping for reference counts, exception handlers, generators and debuggers."""

    def init(self) -> None:
        """Most variables are assigned once, as a temporary or on entry. Those need no place on the stack."""
        blocks = self.blocks.values()
        counts = collections.Counter(each.target.name for block in blocks for each in block.find_insts(ir.Assign))
        on_entry = {each.target.name for each in self.blocks[self.firstblk].find_insts(ir.Assign)}
        named = set(self.func_ir.func_id.code.co_varnames) - on_entry
        self.slots = {name: None for name, count in counts.items() if count > 1 or name in named or "phi" in name}
        self.values: dict[str, Any] = {}

    def _slot(self, name: str) -> Any:
        if self.slots[name] is None:
            self.slots[name] = cgutils.alloca_once(self.builder, self.context.get_value_type(self.typeof(name)))
        return self.slots[name]

    def loadvar(self, name: str) -> Any:
        return self.builder.load(self._slot(name)) if name in self.slots else self.values[name]

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self.slots:
            self.builder.store(value, self._slot(name))
        else:
            self.values[name] = value

    def lower_block(self, block: Any) -> None:
        for instruction in block.body:
            self.loc = instruction.loc
            if isinstance(instruction, ir.Assign):  # most are, and `lower_inst` formats each one for a debugger
                name = instruction.target.name
                self.storevar(self.lower_assign(self.typeof(name), instruction), name)
            else:
                self.lower_inst(instruction)

    def lower_binop(self, result: Any, expression: Any, operation: Any) -> Any:
        """Numba would first try three more typings, in case an operand is a constant."""
        signature, function = self.fndesc.calltypes[expression], typing_context().resolve_value_type(operation)
        typing_context().resolve_function_type(function, signature.args, {})  # which also finds its implementation
        pairs = zip((expression.lhs.name, expression.rhs.name), signature.args, strict=True)
        operands = [
            self.context.cast(self.builder, self.loadvar(name), self.typeof(name), kind) for name, kind in pairs
        ]
        value = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        """A loop over a range compares its index with the stop. Numba's counts the steps first, by a division."""
        if expression.op == "getiter" and self.typeof(expression.value.name) == types.range_state64_type:
            start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(expression.value.name), 3)
            index = cgutils.alloca_once_value(self.builder, start)
            return cgutils.make_anonymous_struct(self.builder, [index, stop, step, index])
        if expression.op == "iternext" and self.typeof(expression.value.name) == types.range_iter64_type:
            return self._next_in_range(*cgutils.unpack_tuple(self.builder, self.loadvar(expression.value.name), 3))
        return super().lower_expr(result, expression)

    def _next_in_range(self, index: Any, stop: Any, step: Any) -> Any:
        builder, current = self.builder, self.builder.load(index)
        builder.store(builder.add(current, step, flags=("nsw",)), index)
        below, above = (builder.icmp_signed(symbol, current, stop) for symbol in "<>")
        goes_on = builder.select(builder.icmp_signed(">", step, step.type(0)), below, above)
        return cgutils.make_anonymous_struct(builder, [current, goes_on])


def call(context: Any, builder: Any, callee: Typed, values: Any, attributes: tuple[str, ...]) -> Any:
    """Emit a call. With the first in a module, emit the callee there too, with these LLVM attributes."""
    included = vars(builder.module).setdefault("included", {})
    if callee.code not in included:
        included[callee.code] = _include(context, builder.module, callee, attributes)
    return context.call_internal(builder, included[callee.code], callee.result(*callee.arguments), values)


def _include(context: Any, module: Any, callee: Typed, attributes: tuple[str, ...]) -> Any:
    """It keeps to `FLAGS` even if its caller does not: reordered sums would undo the rounding tricks in `exp`."""
    description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        callee.code, callee.variables, callee.result, callee.calls, context.mangler, False, False, ()
    )
    own = compiler._make_subtarget(context, FLAGS).subtarget(enable_nrt=False)
    with ConfigStack().enter(FLAGS):
        lower = Lower(own, context.active_code_library, description, callee.code)
        lower.module = module
        lower.lower_normal_function(description)
    lower.function.linkage = "internal"
    for attribute in attributes:
        lower.function.attributes.add(attribute)
    fastmathpass.FastFloatBinOpVisitor(FLAGS.fastmath.flags).visit_Function(lower.function)
    return description
