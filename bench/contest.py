"""fastgd against its rivals on one problem: who is timed, at what tolerance, and how each answer is checked."""

import functools
import tracemalloc
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import pytest
import search

from fastgd._base.forks import cached_property

# Threads can favour one rival over another by about this much, so any within it of the fastest is timed.
NEAR = 1.75
CLOCK_NOISE = 0.02
# Long enough for the last contender's idle threads to stop spinning.
SETTLE_SECONDS = 0.2
# Limits on a rival's processor seconds: to be pursued at all (quick, and with --full), and to be repeated.
LONGEST, REPEATED = {False: 2.0, True: 90.0}, 2.0
# A heat on every 20th row of a tall problem weeds out slow rivals cheaply, with more benefit of the doubt.
HEAT_STEP, HEAT_NEAR = 20, 1.3


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    make: Callable  # takes the `rows` fixture, and returns the problem
    rivals: list  # the usual choice first: it is always timed, and sets the pace of the search
    seconds: float = 1.0  # every contender's budget for repeats
    heat: bool = False
    near: float = NEAR


def contenders(cases):
    """Parametrises a test by `case` and `rival`, which is None for fastgd."""
    return pytest.mark.parametrize(
        ("case", "rival"),
        [
            pytest.param(case, rival, id=f"{case.name}-{rival.name if rival else 'fastgd'}".translate(ASCII))
            for case in cases
            for rival in [None, *case.rivals]
        ],
    )


ASCII = str.maketrans("×ᵀ", "xt")


@functools.cache
def version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def peak_bytes(work):
    """The most memory that `work` holds at once, in arrays and objects that Python or NumPy allocates."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Ledger:
    """What is slow to find out about a problem. It is kept in pytest's cache until the data or a library changes."""

    def __init__(self, problem, cache):
        self.problem, self.cache = problem, cache
        X, sums = problem.X, map(np.sum, (problem.X, problem.y, problem.l1, problem.l2))
        digest = zlib.crc32(" ".join(f"{total:.4g}" for total in sums).encode())
        self.key = f"contest/{type(problem).__name__}-{problem.loss}-{X.shape[0]}x{X.shape[1]}-{digest:08x}"

    def recall(self, name, find):
        entry = self.cache.get(f"{self.key}/{name}", None)
        if entry is None:
            entry = [find()]
            self.cache.set(f"{self.key}/{name}", entry)
        return entry[0]

    def optimum(self, scaled=False):
        """The problem that an answer is held to, and its least cost."""
        problem = self.problem.standardised() if scaled else self.problem
        return problem, self.recall("least, scaled" if scaled else "least", problem.least)

    def settings(self, guesses, near, longest):
        """{rival: its tolerance and time}, for the first rival and those near the fastest."""
        found, limit = {}, longest
        for rival, guess in guesses.items():

            def find(rival=rival, guess=guess, limit=limit):
                return search.calibrate(rival, *self.optimum(rival.scales), guess, limit)

            if setting := self.recall(f"{rival.name} {version(rival.package)}", find):
                found[rival], limit = setting, min(limit, near * setting["seconds"] + CLOCK_NOISE)
        usual = next(iter(guesses), None)
        return {rival: setting for rival, setting in found.items() if setting["seconds"] <= limit or rival is usual}


class Contest:
    def __init__(self, case, rows, full, cache):
        self.case, self.full, self.cache = case, full, cache
        self.problem = case.make(rows)
        self.ledger = Ledger(self.problem, cache)
        self.field = case.rivals if full else case.rivals[:1]

    @cached_property
    def settings(self):
        guesses = {rival: rival.guess for rival in self.field if version(rival.package)}
        near, longest = self.case.near, LONGEST[self.full]
        if self.case.heat and self.full:
            heat = Ledger(self.problem.sample(HEAT_STEP), self.cache)
            through = heat.settings(guesses, near * HEAT_NEAR, longest / HEAT_STEP)
            guesses = {rival: rival.guess and setting["tol"] for rival, setting in through.items()}
        return self.ledger.settings(guesses, near, longest)

    def prepare(self):
        self.ledger.optimum()
        return {rival.name: setting for rival, setting in self.settings.items()}

    def time_fastgd(self, race, group, weigh):
        problem, least = self.ledger.optimum()

        def check(result):
            answer, facts = problem.read(result)
            gaps = problem.gaps(answer, least)
            assert abs(gaps).max() <= 1e-10
            if weigh:
                facts |= dict(peak_bytes=peak_bytes(problem.fit), x_bytes=problem.X.nbytes)
            return dict(facts, gap=abs(gaps).max(), shape=problem.X.shape, **problem.facts)

        race(group, "fastgd", problem.fit, check, seconds=self.case.seconds)

    def time_rival(self, race, group, rival):
        if not version(rival.package):
            pytest.skip(f"{rival.package} is not installed")
        if rival not in self.field:
            pytest.skip(f"{rival.name} runs on this problem only with --full")
        setting = self.settings.get(rival) or pytest.skip(f"{rival.name} is far behind, or never within 1e-6")
        held_to, least = self.ledger.optimum(rival.scales)

        def check(answer):
            gaps = held_to.gaps(answer, least)
            # Threads reorder sums, which can stop a solver a step earlier than in the search, and so only flatter it.
            assert -1e-10 <= gaps.min() <= gaps.max() <= 100 * search.GOOD_ENOUGH
            return dict(gap=gaps.max(), tol=setting["tol"])

        if once := setting["seconds"] > REPEATED:
            search.warm_up(rival, self.problem)
        work = functools.partial(rival.run, self.problem, setting["tol"])
        race(group, rival.name, work, check, seconds=self.case.seconds, once=once)
