"""The disk cache never serves wrong code, and at worst costs a compile."""

import compileall
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastgd
from fastgd._jit import cache, target
from fastgd._jit.folders import Folders

# Two modules for a copy of the package: compiled code of each form, which is quick to compile, and its callee.
CALLEE = """
from fastgd._jit.procedures import helper
@helper
def times(x):
    return {} * x
"""
CALLER = """
import numba
from fastgd._jit.calls import caller
from fastgd._jit.compile import Callee, Kernel
from fastgd._losses.callee import times
call = caller(numba.intp)
def inner(x):
    return times(x)
def outer(address, x):
    return call(address, x) + times(x)
callback, kernel = Callee(inner, numba.intp(numba.intp)), Kernel(outer)
"""
RUN = """
from numba.core import event
from fastgd._jit.caller import callback, kernel
with event.install_recorder("numba:run_pass") as passes:
    print(kernel(callback.address, 1), "compiled" if passes.buffer else "loaded")
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "site" / "fastgd"
    shutil.copytree(Path(fastgd.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "_jit" / "caller.py").write_text(CALLER)
    (copy / "_losses" / "callee.py").write_text(CALLEE.format(1))
    return copy


@pytest.fixture
def run(python, package, tmp_path):
    usual = dict(PYTHONPATH=package.parent, NUMBA_CACHE_DIR=tmp_path / "cache")
    return lambda before="", **environment: python(before + RUN, **usual | environment)


@pytest.fixture
def files(tmp_path):
    return lambda pattern="*.nb?*": sorted((tmp_path / "cache").rglob(pattern))


def as_sources(package):
    return package.parent


def as_archive(package):
    return Path(shutil.make_archive(package.parent, "zip", package.parent)).replace(package.parent.with_suffix(".pyz"))


def as_bytecode(package):
    site = package.parent.with_name("bytecode")
    shutil.copytree(package.parent, site, dirs_exist_ok=True)
    compileall.compile_dir(site, quiet=1, legacy=True, force=True)
    for source in list(site.rglob("*.py")):
        source.unlink()
    return site


@pytest.mark.slow
@pytest.mark.parametrize("install", [as_sources, as_archive, as_bytecode])
def test_an_edit_to_a_callee_replaces_the_cached_code(run, package, files, install):
    site = install(package)
    assert [run(PYTHONPATH=site), run(PYTHONPATH=site)] == ["2 compiled", "2 loaded"]
    old = files()
    (package / "_losses" / "callee.py").write_text(CALLEE.format(10))
    assert run(PYTHONPATH=install(package)) == "20 compiled"
    assert len(files()) == len(old) == 4
    assert not set(files()) & set(old)


@pytest.mark.slow
def test_only_compiled_sources_are_in_the_key(run, package):
    run()
    (package / "_solver" / "more.py").touch()
    assert run() == "2 loaded"
    (package / "_ladder" / "rungs" / "more.py").touch()
    assert run() == "2 compiled"


def test_an_edit_to_any_file_that_compiles_or_that_such_a_file_imports_changes_the_key(package):
    compiles = re.compile(
        r"(import .*|numba\.)(njit|intrinsic)\b|^from fastgd._jit.\w+ import .*(Kernel|helper|linked|procedure)",
        re.M,
    )
    files = {path for path in package.rglob("*.py") if compiles.search(path.read_text(encoding="utf-8"))}
    assert len(files) > 30
    for path in list(files):  # a constant that is imported is frozen into the machine code
        imported = re.findall(r"^from fastgd\.(?!_base)([\w.]+) import", path.read_text(encoding="utf-8"), re.M)
        files |= {file for name in imported if (file := package / f"{name.replace('.', '/')}.py").exists()}
    for path in files:
        before = list(cache._sources(package))
        path.write_bytes(path.read_bytes() + b"#")
        assert list(cache._sources(package)) != before, path


def truncated(data):
    return data[: len(data) // 2]


def with_a_hole(data):
    return data[: len(data) // 4] + bytes(64) + data[len(data) // 4 + 64 :]


@pytest.mark.slow
@pytest.mark.parametrize("damage", [truncated, with_a_hole])
def test_damaged_files_are_replaced(run, files, damage):
    run()
    for path in files("*inner*.nbi") + files("*outer*.nbc"):
        path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == ["2 compiled", "2 loaded"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="this needs a limit on the size of files")
def test_a_full_disk(run, files):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert (run(full), files()) == ("2 compiled", [])
    run()
    for path in files():
        path.write_bytes(b"")
    assert run(full) == "2 compiled"


@pytest.mark.slow
def test_nowhere_to_cache(run, package):
    # Files where the folders should be stop even the superuser, whom permissions do not.
    (package / "_jit" / "__pycache__").touch()
    nowhere = package / "py.typed" / "cache"
    show = "from fastgd._jit import cache; print(cache.FOLDERS.writable)"
    assert run(show, NUMBA_CACHE_DIR=nowhere, XDG_CACHE_HOME=nowhere, HOME=nowhere) == "None\n2 compiled"


def on_host(name, **changes):
    return f"""
import llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features.update({changes})
llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: "{name}", lambda: features
"""


needs_avx2 = pytest.mark.skipif("avx2" not in target.FEATURES, reason="these name x86 processors")


@pytest.mark.slow
@needs_avx2
def test_each_target_has_files_of_its_own(run, files):
    runs = [run(), run(on_host("haswell")), run(NUMBA_CPU_NAME="generic"), run(NUMBA_CPU_FEATURES="-fma")]
    assert [*runs, run(NUMBA_OPT=1)] == ["2 compiled"] * 5
    assert len(files("*outer*.nbi")) == 5


@pytest.mark.slow
@needs_avx2
def test_a_named_processor_serves_the_hosts_that_have_its_instructions(run):
    hosts = "", on_host("skylake", sse4a=False, aes=False), on_host("other", avx512f=True), on_host("older", avx2=False)
    runs = [run(host, NUMBA_CPU_NAME="x86-64-v3") for host in hosts]
    assert runs == ["2 compiled", "2 loaded", "2 loaded", "2 compiled"]


@pytest.mark.slow
@needs_avx2
@pytest.mark.parametrize(
    ("name", "host", "expected"),
    [
        ("x86-64-v2", "", "4 xmm"),
        ("x86-64-v3", on_host("newer", avx512f=True), "4 xmm ymm"),
        ("x86-64-v4", on_host("older", avx512f=False), "4 xmm ymm"),
    ],
)
def test_code_keeps_to_what_both_the_named_processor_and_the_host_have(python, tmp_path, name, host, expected):
    code = """
import re, numpy as np
from fastgd._jit.compile import Kernel
from fastgd._jit.simd.vectors import LANES
from fastgd._matrices.dense import Dense
def square(x):
    for i in range(len(x)):
        x[i] *= x[i]
listing = Dense(np.eye(2)).stages.add_scores.assembly() + Kernel(square, _nrt=True).assembly(np.ones(1))
print(LANES, *sorted(set(re.findall("%([xyz]mm)", listing))))
"""
    assert python(host + code, NUMBA_CPU_NAME=name, NUMBA_CACHE_DIR=tmp_path) == expected


READ_ONLY = """
import pathlib, tempfile
def refuse(dir, make=tempfile.TemporaryFile):
    if "moved" in pathlib.Path(dir).parts:
        raise PermissionError
    return make(dir=dir)
tempfile.TemporaryFile = refuse
"""


@pytest.mark.slow
def test_a_moved_cache_is_read_and_what_it_lacks_goes_elsewhere(run, package, tmp_path):
    run()
    moved, site = (tmp_path / "cache").rename(tmp_path / "moved"), package.parent.rename(tmp_path / "elsewhere")
    before, places = sorted(moved.rglob("*")), dict(NUMBA_CACHE_DIR=moved, PYTHONPATH=site)
    assert run(READ_ONLY, **places) == "2 loaded"
    assert [run(READ_ONLY, NUMBA_OPT=1, **places) for _ in range(2)] == ["2 compiled", "2 loaded"]
    assert sorted(moved.rglob("*")) == before
    assert len(list(site.rglob("*.nbc"))) == 2
    # A writable cache is the only one that is read, or `fastgd compile` would leave it incomplete.
    assert run(NUMBA_OPT=1, PYTHONPATH=site) == "2 compiled"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="this needs POSIX permissions")
@pytest.mark.parametrize("pattern", ["cache", "cache/fastgd-*", "cache/*/*outer*.nbi", "cache/*/*inner*.nbc"])
def test_a_cache_that_others_could_write_is_not_read(run, tmp_path, pattern):
    run()
    [path] = tmp_path.glob(pattern)
    path.chmod(0o777)
    assert [run(), run()] == ["2 compiled", "2 loaded"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only the superuser can give files away")
def test_another_users_cache_is_not_read(run, tmp_path):
    run()
    os.chown(*tmp_path.glob("cache/fastgd-*"), 4321, 4321)
    assert run() == "2 compiled"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="this needs POSIX permissions")
def test_an_open_umask_and_a_sticky_place_do_not_spoil_ones_own_cache(run, files, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o1777)
    assert [run("import os; os.umask(0)"), run(), len(files())] == ["2 compiled", "2 loaded", 4]


@pytest.mark.slow
def test_an_upgrade_leaves_what_another_installation_uses(run, package, files, tmp_path):
    other = shutil.copytree(package.parent, tmp_path / "other")
    run(), run(PYTHONPATH=other, NUMBA_OPT=1)
    for site, count in ((package.parent, 12), (other, 4)):
        (site / "fastgd" / "_losses" / "callee.py").write_text(CALLEE.format(10))
        run("from fastgd._jit import cache; cache.FOLDERS.writable", PYTHONPATH=site)
        assert len(files()) == count


def test_remembered_text_is_computed_once_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDERS", Folders("test"))
    cache.FOLDERS.candidates = [tmp_path / "fastgd-test"]
    assert [cache.remembered("name", lambda: "first"), cache.remembered("name", lambda: "second")] == ["first"] * 2
    [file] = tmp_path.rglob("name*")
    file.write_bytes(truncated(file.read_bytes()))
    assert cache.remembered("name", lambda: "third") == "third"


def test_closures_differ_by_all_that_they_enclose():
    def scaled(factor):
        return lambda x: factor * x

    def twice(function):
        return lambda x: function(function(x))

    first, again, other = (cache.keyed(twice(scaled(factor))).__qualname__ for factor in (2, 2, 3))
    assert first == again != other


@pytest.mark.slow
def test_processes_that_start_cold_together_leave_a_sound_cache(python, tmp_path):
    def gradient(dtype):
        code = f"""
        import fastgd, numpy as np
        print(*fastgd.cost_and_gradient([0, 0, 0], np.eye(2, dtype="{dtype}"), [2, 4])[1])
        """
        return python(code, NUMBA_CACHE_DIR=tmp_path)

    with ThreadPoolExecutor(3) as pool:
        for _ in ("cold", "warm"):
            assert set(pool.map(gradient, ["f8", "f4", "f8"])) == {"-3.0 -1.0 -2.0"}


@pytest.mark.slow
def test_stages_that_are_closures_come_from_the_cache(python):
    code = """
import numpy as np, pandas as pd, fastgd
from numba.core import event
X = np.random.default_rng(0).normal(size=(1100, 16))
with event.install_recorder("numba:run_pass") as passes:
    fastgd.cost_and_gradient(np.zeros((4, 17)), X, np.arange(1100) % 4, loss="softmax")
    fastgd.cost_and_gradient(np.zeros(17), np.asfortranarray(X), X[:, 0])
    fastgd.cost_and_gradient(np.zeros(3), pd.DataFrame({"sign": pd.Categorical(X[:, 1] > 0)}), X[:, 0])
print(len(passes.buffer))
"""
    python(code)
    assert python(code) == "0"
