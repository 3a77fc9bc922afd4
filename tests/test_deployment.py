"""The Dockerfile of docs/deployment.md does what that page says."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import fastgd
from fastgd._jit import target

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs" / "deployment.md"
COUNT_COMPILES = """
import atexit
from numba.core import event
recorder = event.RecordingListener()
event.register("numba:run_pass", recorder)
atexit.register(lambda: print("compiled", *{each.data["qualname"] for _, each in recorder.buffer}))
"""
AN_AFTERNOON = """
import contextlib, io, warnings
import fastgd, numpy as np, pandas as pd, scipy.sparse as sp
from fastgd._cli import main

warnings.simplefilter("ignore", fastgd.ConvergenceWarning)
rng = np.random.default_rng(0)
losses = "squared", "poisson", "gamma", fastgd.Tweedie(1.2), fastgd.NegativeBinomial(2.0), fastgd.Huber(0.5)
for m, n in (90, 3), (150, 700), (210_000, 5), (9000, 64):
    X, y = rng.normal(size=(m, n)), rng.integers(1, 6, m)
    sparse, wide_sparse = (sp.csr_array(X * (X > 0), dtype=dtype) for dtype in ("f8", "f4"))
    wide_sparse.indices, wide_sparse.indptr = wide_sparse.indices.astype("i8"), wide_sparse.indptr.astype("i8")
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(level=pd.Categorical(np.arange(m) % 30))
    dense = [np.asarray(X, dtype, order) for order in "CF" for dtype in ("f8", "f4")]
    for k, A in enumerate([*dense, sparse, wide_sparse, frame]):
        fastgd.fit(A, y, loss=losses[k % 6], l1=m / 9, sample_weight=y, offset=y / 9, max_iter=9)
        fastgd.fit(A, y - 1, loss="softmax", l2=9.0, max_iter=9)
        fastgd.fit_path(A, y > 2, loss="logistic", penalties=[m / 9, m / 20], cv=2, max_iter=9)
        fastgd.gradient_descent(A, y, batch_size=64, max_iter=1)
        for variant in fastgd.VARIANTS[:4] * (k < 4 and n < 9):
            fastgd.gradient_descent(A, y, loss=losses[k + 2], variant=variant, max_iter=1)
levels = dict(worker=np.arange(m) // 4, firm=(np.arange(m) + 2) // 4)
for loss, absorb in ("poisson", ["worker", "firm"]), ("squared", ["worker"]), ("gamma", ["firm", "level", "worker"]):
    fastgd.fit(frame.assign(**levels), y - (loss == "poisson"), loss=loss, absorb=absorb, covariance="robust")
fastgd.fit_groups(X[:, :3], y, np.arange(m) % 7, loss="poisson", covariance="robust")
with contextlib.redirect_stdout(io.StringIO()):
    main(["info"]), main(["compare", "--shape", "900x3", "--dtype", "float32"])
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The environment after its ENV and RUN lines, with its paths under a temporary folder."""
    if "avx2" not in target.FEATURES:
        pytest.skip("it names an x86 processor")
    root, environment = tmp_path_factory.mktemp("image"), {}
    [dockerfile] = re.findall(r"^```dockerfile\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    for instruction, *words in map(shlex.split, dockerfile.splitlines()):
        if instruction == "ENV":
            environment |= (word.replace("=/", f"={root}/").split("=") for word in words)
        elif instruction == "RUN" and words[:2] != ["pip", "install"]:  # it is installed already
            subprocess.run([sys.executable, "-m", *words], env=os.environ | environment, check=True)
    return environment


def test_nothing_compiles_and_nothing_is_written(python, image):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path(image["NUMBA_CACHE_DIR"]).rglob("*.nb?")}

    before = files()
    assert python(COUNT_COMPILES + AN_AFTERNOON, **image) == "compiled"
    assert files() == before


def test_every_kernel_of_the_package_is_in_the_cache(image):
    def is_compiled(node):
        return any("Kernel" in ast.unparse(each) or "parallel" in ast.unparse(each) for each in node.decorator_list)

    expected = set()
    for path in Path(fastgd.__file__).parent.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
        by_address = re.findall(r"\b(?:Callee|Kernel)\((\w+)[,)]", text)
        expected |= {f"{path.stem}.{each.name}" for each in functions if is_compiled(each) or each.name in by_address}
    cached = {re.sub(r"_[0-9a-f]{16}_.*", "", path.name) for path in Path(image["NUMBA_CACHE_DIR"]).rglob("*.nbc")}
    assert len(expected) > 30
    assert expected - cached == {"forms.sample"}  # the rungs inline a built-in loss


def test_a_place_that_cannot_be_the_cache_is_refused(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file"), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-m", "fastgd", "compile"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot cache in" in done.stderr


def test_importing_loads_almost_nothing(python):
    code = "import sys, fastgd; print(*{name.partition('.')[0] for name in sys.modules} & {'numba', 'numpy', 'scipy'})"
    assert python(code) == ""
    assert set(fastgd.__all__) <= set(dir(fastgd))


def test_serving_neither_compiles_nor_loads_the_solver(python, tmp_path):
    X, y = fastgd.datasets.make_problem(50, 3, loss="logistic")
    (tmp_path / "model").write_text(fastgd.fit(X, y, loss="logistic", l2=1.0).to_json())
    code = f"""
import sys, fastgd, numpy as np, pandas as pd, scipy.sparse as sp
model, X = fastgd.Result.from_json(open({str(tmp_path / "model")!r}).read()), np.ones((400_000, 3), "f4")
model.predict(X[:1])
print("scipy.linalg" in sys.modules)
model.predict(X), model.predict(sp.csr_array(X)), model.predict(pd.DataFrame(X))
print(any(name.startswith(("fastgd._solver", "fastgd._fitting", "fastgd._ladder")) for name in sys.modules))
"""
    assert python(COUNT_COMPILES + code, NUMBA_CACHE_DIR=tmp_path / "cache").split() == ["False", "False", "compiled"]
    assert not (tmp_path / "cache").exists()
