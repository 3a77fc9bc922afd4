"""Settings and fixtures for every folder. The modules beside this file can be imported from any of them."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fastgd._fitting import repeats

os.environ["MPLBACKEND"] = "Agg"
pytest.register_assert_rewrite("kernel_checks", "optima")

# The same examples every time. A first call may compile, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def python():
    """Runs code in a new interpreter, requires it to succeed in silence on stderr, and returns its output."""

    def run(code, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=900, cwd=os.path.dirname(__file__)
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture(autouse=True)
def no_repeats():
    """So that a test which steers the route is not served by what an earlier one left."""
    repeats._known.clear()


@pytest.fixture
def quiet_arithmetic():
    """As in `fit`, where a division by 0 is how a gap becomes infinite."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def one_round(monkeypatch):
    """Times each contender once."""
    monkeypatch.setattr("fastgd._ladder.profiling.timing._MAX_ROUNDS", 1)
