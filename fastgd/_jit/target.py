"""The processor to compile for: this one, or as much of the one that `NUMBA_CPU_NAME` names as this one can run.

Numba's own target adds all the host's instructions to the named processor's, so its code could serve no other host.
"""

import llvmlite.binding as llvm
from numba.core import codegen, config


def _features_of(name: str, extra: str, candidates: list[str]) -> set[str]:
    """LLVM does not list a processor's features, but it inlines a function only into one that has all of its own."""
    callees = (
        f'define internal i32 @"{feature}"(i32 %x) "target-cpu"="generic" "target-features"="+{feature}" {{\n'
        f"%y = call i32 @outside(i32 %x) ret i32 %y }}\n"
        for feature in candidates
    )
    calls = "".join(f'call i32 @"{feature}"(i32 0)\n' for feature in candidates)
    caller = f"define void @all() {{ {calls} ret void }}"
    module = llvm.parse_assembly("".join(["declare i32 @outside(i32)\n", *callees, caller]))
    module.triple = TRIPLE
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(name, extra)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    builder.getModulePassManager().run(module, builder)
    return set(candidates) - {function.name for function in module.functions}


def _features() -> tuple[frozenset[str], str]:
    """Those that the code may use, and the flags that tell LLVM so."""
    flags = codegen.get_host_cpu_features()
    present = [flag[1:] for flag in flags.split(",") if flag.startswith("+")]
    if config.CPU_NAME is None and config.CPU_FEATURES is None:
        return frozenset(present), flags
    codegen.initialize_llvm()
    wanted, absent = config.CPU_FEATURES or "", [flag for flag in flags.split(",") if flag.startswith("-")]
    return frozenset(_features_of(NAME, wanted, present)), ",".join(filter(None, [wanted, *absent]))


TRIPLE, NAME = llvm.get_process_triple(), config.CPU_NAME or llvm.get_host_cpu_name()
FEATURES, FLAGS = _features()
HOST_HAS_AVX512 = "+avx512f" in codegen.get_host_cpu_features().split(",")  # whether or not the code uses it
