"""The search for each rival's loosest tolerance that is accurate enough.

Trials run on one thread and are judged by processor time, so a busy machine does not change the outcome.
"""

import math
import multiprocessing
import signal
import statistics
import time

from threadpoolctl import threadpool_limits

GOOD_ENOUGH = 1e-6  # relative gap
# A tolerance is 10 ** (-level / 2).
LOOSEST, TIGHTEST = -8, 28
TOO_SLOW = dict(seconds=math.inf, gap=math.nan)


def warm_up(rival, problem):
    """Pays for whatever the rival imports or compiles on first use."""
    rival.run(problem.sample(max(1, len(problem.y) // 200)), rival.guess and 1e-2)


def trial(rival, problem, least, tol, limit):
    """One run, in a child process, since only the kernel can stop compiled code at a deadline."""

    def attempt():
        seconds = []
        while len(seconds) < 5 and sum(seconds) < 0.05:  # short runs read badly, so they are repeated
            signal.setitimer(signal.ITIMER_PROF, limit + 0.05)
            began = time.process_time()
            answer = rival.run(problem, tol)
            seconds.append(time.process_time() - began)
        signal.setitimer(signal.ITIMER_PROF, 0)
        outcomes.put(dict(seconds=statistics.median(seconds), gap=float(problem.gaps(answer, least).max())))

    context = multiprocessing.get_context("fork")
    outcomes, child = context.SimpleQueue(), context.Process(target=attempt)
    child.start()
    child.join()
    if child.exitcode == -signal.SIGPROF:
        return TOO_SLOW
    assert child.exitcode == 0, f"{rival.name} failed at tol={tol}"
    return outcomes.get()


def loosest(attempt, guess, limit):
    """`attempt(tol)`'s outcome at the loosest tolerance that is good enough, or None if that is past `limit` seconds.

    It strides away from the guess until the boundary is bracketed, so a good guess costs two trials.
    """
    level, stride, best = round(-2 * math.log10(guess or 1)), 1, None
    loose, tight = (LOOSEST - 1, TIGHTEST + 1) if guess else (level - 1, level + 1)
    while tight - loose > 1:
        tol = 10 ** (-level / 2)
        outcome = attempt(tol)
        if outcome["gap"] <= GOOD_ENOUGH:
            tight, best = level, dict(outcome, tol=tol)
        elif outcome is TOO_SLOW:
            tight, stride = level, max(stride, 3)
        elif best is None and outcome["seconds"] > 0.6 * limit and outcome["gap"] > 100 * GOOD_ENOUGH:
            break  # as slow as the fastest rival, and still far off
        else:  # a level is worth about a digit of the gap
            loose, stride = level, max(stride, int(min(4, math.log10(outcome["gap"] / GOOD_ENOUGH))))
        middle = (loose + tight) // 2
        level, stride = max(level - stride, middle) if level == tight else min(level + stride, middle), 2 * stride
    return best


def calibrate(rival, problem, least, guess, limit):
    warm_up(rival, problem)
    with threadpool_limits(1):
        return loosest(lambda tol: trial(rival, problem, least, tol, limit), guess, limit)
