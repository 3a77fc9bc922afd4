"""The loop that the routes share: step, search the line, and stop when the gap is proven small."""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from fastgd._base.errors import OVERFLOW_AT_START
from fastgd._base.types import Array
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import LEAST_DAMPING, Hessian
from fastgd._solver.kernels.tolerances import SINGLE_ROUNDING, is_polished
from fastgd._solver.objective import Objective, Point
from fastgd._solver.proof import separation
from fastgd._solver.proof.duality_gap import Certificate, certify
from fastgd._solver.proof.recession import UndecidedError
from fastgd._solver.search.lbfgs import LbfgsMemory
from fastgd._solver.search.line_search import line_search

# Sees the cost at the start and after each iteration, with a way to get θ. It may return a status to stop with.
Observer = Callable[[float, Callable[[], Array]], str | None]
# Whether to go on with a Hessian, given the decrement of each step that it has proposed, and the one to reach.
KeepHessian = Callable[[list[float], float], bool]

# Wolfe's c₂: a Newton step should nearly minimise along its line. The other is usual (Nocedal and Wright, section 3.1).
WOLFE_NEWTON, WOLFE_LBFGS = 0.3, 0.9
# Steps without progress before "stalled". L-BFGS can rest on a plateau for about as many steps as it keeps pairs.
_MAX_IDLE_ITERATIONS = 50
_SEPARABLE = 1e-6  # of the cost. At a stall, terms with less left than this may be what it could not resolve.


class Search:
    """A minimisation in progress.

    Args:
        polish: whether to go on for as long as Newton's method gains digits.
        unproven: whether only a starting point is wanted, so that the decrement will do for the gap.
    """

    point: Point
    most_iterations: int
    allows_rough = True  # whether the costs on the way may be good to only about eight digits
    certificate: Certificate  # of the final point, if it is optimal or separated

    def __init__(
        self, objective: Objective, tol: float, observe: Observer, *, polish: bool = False, unproven: bool = False
    ) -> None:
        self.objective, self.tol, self.polish, self.unproven = objective, tol, polish, unproven
        self.memory, self.has_started = LbfgsMemory(objective), False
        self.guess: Array | None = None  # a θ to try before the next step
        self.rough: Objective | None = None  # a quicker one, for the steps that are far from the optimum
        self.damping = LEAST_DAMPING  # for the next Hessian
        self._begin(observe)

    @classmethod
    def limited(cls, objective: Objective, tol: float, iterations: int, **manner: bool) -> "Search":
        """An inner search, which reports to no callback."""
        search = cls(objective, tol, _limit(iterations), **manner)
        search.most_iterations = iterations
        return search

    def restart(self, penalty: Penalty) -> None:
        """Go on with a `limited` one under another penalty, and with all its iterations again."""
        self.repenalise(penalty, _limit(self.most_iterations))

    def _begin(self, observe: Observer) -> None:
        self.observe, self.iterations, self._has_vanished = observe, 0, False
        self.request: str | None = None
        self.reset_stall_counter()

    def reset_stall_counter(self) -> None:
        """Reset stall detection when switching method."""
        self._idle = 0
        self._lowest_cost = self._lowest_decrement = self._last_decrement = math.inf

    def repenalise(self, penalty: Penalty, observe: Observer) -> None:
        """Warm-start under another penalty. The L-BFGS pairs stay valid unless the ridge changes."""
        if (penalty.ridge != self.objective.penalty.ridge).any():
            self.memory.clear()
        self.objective = replace(self.objective, penalty=penalty)
        self._begin(observe)
        if self.has_started:
            self.accept(self.objective.point(self.point.theta, self.point.losses, self.point.gradient))

    def resume(self, point: Point, request: str | None) -> None:
        """Take over a point that has been observed already."""
        if point.cost == math.inf:
            raise ValueError(OVERFLOW_AT_START)
        self.point, self.request, self.has_started = point, request, True

    def accept(self, point: Point) -> None:
        self.resume(point, None)
        self.request = self.observe(point.cost, lambda: point.theta)

    def start_from(self, theta: Array) -> None:
        """If this is worse than no coefficients at all, the route starts afresh, and that is the first iteration."""
        point, baseline = self.objective.at(theta), self.objective.at(self.objective.baseline())
        if point.cost < math.inf:
            self.accept(point)
            self.has_started = point.cost <= baseline.cost or self.request is not None

    def start(self) -> None:
        """From the baseline, unless there is a point already."""
        if not self.has_started:
            self.accept((self.rough or self.objective).at(self.objective.baseline()))

    def end_rough_steps(self) -> None:
        self.rough = None
        if self.point.is_rough:
            self.resume(self.objective.at(self.point.theta), self.request)

    def descend(self, hessian: Hessian, keeps_hessian: KeepHessian, gap_ratio: float = 1.0) -> str | None:
        """Take L-BFGS steps on this Hessian. Returns the final status, or None if a better Hessian is needed.

        `gap_ratio` is how much larger than the decrement the proven gap is expected to be.
        """
        objective, decrements = self.objective, []
        solver = hessian.solver(objective.penalty)
        while self.request != "callback":
            point = self.point
            if not (hessian.is_reusable or hessian.is_exact_at(point)):
                return None
            if (direction := separation.separating_multiple(objective, point)) is not None:
                self.certificate = Certificate(point.cost, hessian, direction=direction)
                return "separated"
            if not self._has_vanished and separation.has_no_cost_left(objective, point):
                self._has_vanished = True
                if self._is_separated(hessian, point.cost):
                    return "separated"
            step = self.memory.step(objective, solver, point, hessian.residual_norm(point))
            decrement, enough = objective.decrement(point, step), hessian.allowed_gap(point, self.tol)
            decrements.append(decrement)

            is_tried = decrement * gap_ratio <= enough and (self.request or self._is_polished(hessian, step, decrement))
            target = enough / gap_ratio
            is_nil = point.cost <= hessian.rounding(point) and objective.data.family.is_trusted
            if (is_tried or is_nil) and not point.is_rough:
                if status := self._prove(hessian):
                    return status
                if 0 < decrement < self.certificate.gap < math.inf:
                    gap_ratio = self.certificate.gap / decrement
                target = enough / gap_ratio if self.certificate.gap < math.inf else 0.0
            if self.request:
                break
            is_exact = hessian.is_exact_at(point)
            if (len(decrements) > 1 or not is_exact) and not keeps_hessian(decrements, target):
                return None
            if self._move(hessian, step, decrement, enough, target):
                continue
            if self.rough:
                self.end_rough_steps()
                continue
            self.damping = LEAST_DAMPING
            if not is_exact or hessian.damping > LEAST_DAMPING:
                return None
            if not self.memory:
                if not is_tried and (status := self._prove(hessian)):
                    return status
                may_separate = objective.data.family.saturates and not self.unproven
                return (
                    "separated" if may_separate and self._is_separated(hessian, _SEPARABLE * point.cost) else "stalled"
                )
            self.memory.clear()
        return self.request

    def _is_polished(self, hessian: Hessian, step: Array, decrement: float) -> bool:
        """For a proof, zeros and bounds must have landed exactly, whether or not every last digit is wanted."""
        face = hessian.solver(self.objective.penalty).face
        if face is not None and not self.unproven and step[~face].any():
            return False
        return not self.polish or is_polished(decrement, self._last_decrement, hessian.magnitude(self.point), 0.0)

    def _prove(self, hessian: Hessian) -> str | None:
        if self.unproven:
            return "optimal"
        objective, point = self.objective, self.point
        certificate = self.certificate = certify(objective, hessian, point, hessian.allowed_gap(point, self.tol))
        enough = hessian.allowed_gap(point, self.tol)
        if certificate.gap <= enough:
            doubtful = separation.may_be_separable(objective, certificate)
        else:
            doubtful = objective.data.family.saturates and hessian.is_exact_at(point) and certificate.guess is None
        try:
            self.certificate = separation.recertify(objective, certificate, point, enough) if doubtful else certificate
        except UndecidedError:
            return "stalled"
        if not self.certificate.gap <= enough:
            self.guess = certificate.guess
            return None
        return "optimal" if self.certificate.direction is None else "separated"

    def _is_separated(self, hessian: Hessian, remainder: float) -> bool:
        """Without a bound on the gap. A direction is proof enough that there is no optimum to reach."""
        with contextlib.suppress(UndecidedError):
            direction = separation.direction_from(self.objective, self.point, remainder)
            self.certificate = Certificate(self.point.cost, hessian, direction=direction)
            return direction is not None
        return False

    def _guessed(self, decrement: float) -> tuple[Point, float] | None:
        """The guess, if it gains a fair part of what Newton's step promises."""
        guess, self.guess = self.guess, None
        point = None if guess is None else self.objective.at(guess)
        return (point, 1.0) if point and point.cost < self.point.cost - decrement / 4 else None

    def _move(self, hessian: Hessian, step: Array, decrement: float, enough: float, target: float) -> bool:
        if self._idle >= _MAX_IDLE_ITERATIONS:
            return False
        wolfe = WOLFE_LBFGS if self.memory else WOLFE_NEWTON
        is_far = (
            self.rough
            and not self._idle
            and decrement > max(target, 10 * SINGLE_ROUNDING * hessian.rounding(self.point))
        )
        objective = self.rough if self.rough and is_far else self.objective
        found = self._guessed(decrement) or line_search(objective, hessian, self.point, step, decrement, wolfe)
        if found is None:
            return False
        point, length = found
        self.damping = _next_damping(hessian.damping, length) if decrement > enough else LEAST_DAMPING
        if hessian.is_reusable and not (hessian.is_exact_at(point) and hessian.quadratic_form(step) is not None):
            self.memory.update(self.point, point)
        self.iterations, self._last_decrement = self.iterations + 1, decrement
        # Progress is a thousandth of the allowed gap off the cost, or a tenth off the decrement.
        has_gained = point.cost < self._lowest_cost - enough / 1000 or decrement < 0.9 * self._lowest_decrement
        self._idle = 0 if has_gained else self._idle + 1
        self._lowest_cost = min(self._lowest_cost, point.cost)
        self._lowest_decrement = min(self._lowest_decrement, decrement)
        self.accept(point)
        return True


def _limit(iterations: int) -> Observer:
    counter = itertools.count()
    return lambda *_: "max_iter" if next(counter) >= iterations else None


def _next_damping(damping: float, step_length: float) -> float:
    """Levenberg-Marquardt: where the loss is nearly linear and a step overshoots, damp towards the IRLS weights."""
    if step_length < 0.25:
        return min(max(damping / math.sqrt(step_length), 1e-4), 1.0)
    return max(damping / (10 if step_length >= 1 else 1), LEAST_DAMPING)
