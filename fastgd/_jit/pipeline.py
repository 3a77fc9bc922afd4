"""A short way through Numba's compiler, for kernels that allocate nothing and give each variable one type.

Numba's own pipeline takes each function through two dozen passes, and then optimises it and emits its machine code, in
a library of its own and again in each caller's. This one keeps only type inference and lowering. A kernel and all that
it calls go into one LLVM module, which is optimised once.
"""

from typing import Any

from numba.core import codegen, compiler, compiler_machinery, typed_passes

from fastgd._jit.inference import infer
from fastgd._jit.lowering import Lower


class _Library(codegen.JITCodeLibrary):
    """Numba's also optimises each function as it arrives, and the whole twice, in order to cancel reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _Translate(typed_passes.NativeLowering):
    _name, lowering_class = "fastgd_translate", Lower

    def run_pass(self, state: Any) -> bool:
        found = infer(state.func_id, state.args, state.return_type)
        state.func_ir, _, state.typemap, state.return_type, state.calltypes = found
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        super().run_pass(state)
        return False  # so that the IR is not analysed afresh


class _Short(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler_machinery.PassManager("fastgd")
        passes.add_pass(_Translate)
        passes.add_pass(typed_passes.NoPythonBackend)
        passes.finalize()
        return [passes]


def pipeline_for(options: dict[str, Any]) -> Any:
    """Code that counts references, as any with `prange` must, takes Numba's own."""
    return compiler.Compiler if options.get("_nrt", True) else _Short
