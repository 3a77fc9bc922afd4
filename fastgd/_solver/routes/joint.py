"""Tall data with many penalties, folds or targets. They are the outputs of one pass, which is then a matrix product.

A sample gives each model its start. Models whose scores are close share a Hessian, and each is proven on a sample of
its own rows, so the others' rows only ever steer it.
"""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fastgd._base.arithmetic import even_slices
from fastgd._base.types import Array
from fastgd._data import Dataset, Rows, folds, passes, sampling
from fastgd._data.models import Models
from fastgd._data.targets import one_target
from fastgd._penalties import Penalty
from fastgd._solver.hessians.dense import DenseHessian
from fastgd._solver.kernels.tolerances import allowed_gap
from fastgd._solver.objective import Objective
from fastgd._solver.proof.stacked_gap import Points, bound_gaps
from fastgd._solver.routes.base import Chooser, Job, Optima, Route, Sharing, Training
from fastgd._solver.routes.sampled import AMPLE_ROWS_EACH, MAX_COPIED_ELEMENTS, fewest_rows, sample_for, sample_search
from fastgd._solver.search.joint import Ensemble, Guide, JointSearch
from fastgd._solver.search.loop import Search

_ANCHORS = 8  # penalties that are solved on the sample. The others start between them.
_GROUP_WIDTH, _MOST_GROUPS = 0.3, 16  # the scores of models that share a Hessian are within about this of each other
_HESSIAN_PASSES = 3  # what the Hessians of a path may cost, in passes of all its models
_COLUMNS_A_PASS = 3  # a Hessian costs as much as one model's pass for each so many columns
_PROOF_ROWS, _PROOF_ROWS_EACH, _LEAST_PROOF_SHARE = 1000, 20, 1 / 64  # at first: in all, and for each parameter
_PROOF_GROWTH = 4  # of its sample, after a failure
_GAP_RATIO = 1.5  # of a proven gap to the decrement, if the sample were all the rows
_MOST_MOVE = 100  # of the allowed gap: the squared change that the proof's step may make in all the rows' scores
_GROUPS_A_PROOF = 3  # that share its Hessian, which need only be roughly right
_ATTEMPTS = 3
_MAX_COPIED_SHARE = 1 / 4  # a larger sample is left in place
_TOGETHER, _HESSIAN_VALUES = 96, 1 << 21  # the most targets, and the most entries in their Hessians


class Joint(Route):
    """What it cannot prove goes to the `fallback`, one model at a time."""

    guide: Guide  # of the path, once it is solved
    points: Points  # and its optima

    def __init__(self, fallback: Route, choose: Chooser) -> None:
        self.fallback, self.choose = fallback, choose

    def run(self, search: Search) -> str:
        return self.fallback.run(search)

    def solve_penalties(self, objective: Objective, penalties: Iterable[Penalty], tol: float) -> Optima | None:
        stack = Penalty.stack(list(penalties)).take((slice(None), 0))
        if (guide := self._guide_path(objective, stack)) is None:
            return None
        optima, self.points, _ = _solve(Ensemble.of(objective, stack), guide, tol)
        self.guide, self.solves_folds = guide, True
        return optima

    def solve_folds(self, objective: Objective, trainings: Sequence[Training], tol: float) -> tuple[Array, ...]:
        thetas, (_, groups, hessians), data, count = self.points.thetas, self.guide, objective.data, len(trainings)
        # Each penalty's folds lie together. With losses scaled up to all the rows, they have one penalty and Hessian.
        penalties, which = np.divmod(np.arange(len(thetas) * count), count)
        members = Models(np.zeros_like(which), which, np.array([each.counts for each in trainings]))
        stack = Penalty.stack([each.penalties for each in trainings]).take((which, 0, penalties))
        scales = 1 / np.array([each.share for each in trainings])[which]

        def rows_of(k: int) -> Dataset:
            view = folds.counted(data, trainings[k].counts)
            view.targets = trainings[k].targets
            return view

        ensemble = Ensemble(objective, members, scales, stack, rows_of)
        guide = Guide(thetas[penalties], groups[penalties], hessians)
        optima, _, have_ties = _solve(ensemble, guide, tol, self._first_points(ensemble, count))
        return tuple(
            each.reshape(len(thetas), count, *each.shape[1:]).swapaxes(0, 1)
            for each in (optima.theta, optima.gaps < np.inf, have_ties)
        )

    def _first_points(self, ensemble: Ensemble, count: int) -> Points:
        """Estimates for the folds, at the path's optima. What a fold adds to the gradient changes slowly along it."""
        thetas, costs, gradients = self.points
        anchors, shares = _anchors(len(thetas))
        measured = ensemble.take((anchors[:, None] * count + np.arange(count)).ravel())
        own = measured.evaluate(thetas[anchors].repeat(count, axis=0), is_rough=True)[1]
        added = np.tensordot(shares, own.reshape(len(anchors), count, -1) - gradients[anchors, None], 1)
        estimates = (gradients[:, None] + added).reshape(-1, thetas.shape[1])
        return Points(thetas.repeat(count, axis=0), costs.repeat(count), estimates)

    def share_targets(self, data: Dataset, first: Objective) -> Sharing:
        return _JointTargets(data, first, self.choose)

    def _guide_path(self, objective: Objective, stack: Penalty) -> Guide | None:
        (m, n), data, (anchors, shares) = objective.data.shape, objective.data, _anchors(len(stack.ridge))
        sample = sampling.gather(data, min(fewest_rows(data) / m, 1.0))
        if (found := self._near_optima(objective, stack.take(anchors), sample)) is None:
            return None
        thetas = stack.feasible(shares @ found)

        # The groups divide the path by the distance that the scores move along it.
        moves = np.diff(passes.scores(sample, found, moves=1)[0], axis=0)
        lengths = np.sqrt(sample.weighted(np.square(moves)).sum(axis=1) / sample.weights_or_ones().sum())
        left = lengths.sum() - shares @ np.r_[0.0, lengths.cumsum()]
        width = max(_GROUP_WIDTH, lengths.sum() / (_MOST_GROUPS - 1))
        _, groups, sizes = np.unique(-np.round(left / width), return_inverse=True, return_counts=True)

        affordable = _HESSIAN_PASSES * len(thetas) * _COLUMNS_A_PASS / (n * len(sizes))
        share = max(min(affordable, AMPLE_ROWS_EACH * objective.size / m), sample_for(data)[0] % 1)
        rows = _sample(data, share)
        share = 1.0 if rows is data else share
        middles = thetas[sizes.cumsum() - (sizes + 1) // 2]
        return _guide(thetas, groups, (DenseHessian.estimate(objective, each, rows, share).matrix for each in middles))

    def _near_optima(self, objective: Objective, stack: Penalty, sample: Rows) -> Array | None:
        """The sample's, moved by a few passes over all the rows. The sample overfits, which would bias the Hessians."""
        count, thetas, hessians = len(stack.ridge), [], []
        if (inner := sample_search(replace(objective, penalty=stack.take(0)), sample)) is None:
            return None
        route = self.choose(Job.within(inner.objective, "anchors"))
        for k in range(count):
            inner.restart(stack.take(k))
            route.run(inner)
            thetas.append(inner.point.theta)
            hessians.append(route.hessian.matrix)
        guide = Guide(np.array(thetas), np.arange(count), np.array(hessians))
        return JointSearch(Ensemble.of(objective, stack), guide).approach()


class _JointTargets(Sharing):
    shares_passes = True

    def __init__(self, data: Dataset, first: Objective, choose: Chooser) -> None:
        self.data, self.first, self.choose = data, first, choose
        self.share = sample_for(data)[0]
        self._common_sample: Rows | None = None

    def optima(self, tol: float, starts: Array | None) -> Optima:
        count, first, parts = self.data.n_targets, self.first, []
        for part in even_slices(count, min(_TOGETHER, _HESSIAN_VALUES // first.size**2 + 1)):
            targets = np.arange(count)[part]
            thetas, hessians = zip(
                *(self._start(k, None if starts is None else starts[k]) for k in targets.tolist()), strict=True
            )
            guide, zeros = Guide(np.array(thetas), np.arange(len(targets)), np.array(hessians)), np.zeros_like(targets)
            stack = Penalty.stack([first.penalty]).take((zeros, 0))
            ensemble = Ensemble(
                replace(first, data=self.data), Models(targets, zeros), zeros + 1.0, stack, self._target
            )
            parts.append(_solve(ensemble, guide, tol, is_warm=starts is not None)[0])
        thetas, histories, gaps = zip(*parts, strict=True)
        return Optima(np.concatenate(thetas), [each for part in histories for each in part], np.concatenate(gaps))

    def _target(self, k: int) -> Dataset:
        return one_target(self.data, k)

    def _start(self, k: int, theta: Array | None) -> tuple[Array, Array]:
        """With a Hessian there. The sample is the common one, unless the rows that matter depend on y."""
        objective = replace(self.first, data=self._target(k))
        mean = objective.data.targets.mean
        if objective.data.family.importance(mean, mean) is None:
            self._common_sample = self._common_sample or sampling.gather(self.data, self.share)
            sample = one_target(self._common_sample, k, is_copied=True)
        else:
            sample = sampling.gather(objective.data, self.share)
        if theta is None and (search := sample_search(objective, sample)):
            self.choose(Job.within(search.objective, "sample")).run(search)
            theta = search.point.theta
        theta = objective.baseline() if theta is None else theta
        return theta, DenseHessian.estimate(objective, theta, sample, self.share).matrix


def _anchors(count: int) -> tuple[Array, Array]:
    """A few of so many penalties, and the matrix that interpolates from them to all."""
    anchors = np.unique(np.linspace(0, count - 1, min(_ANCHORS, count)).round().astype(np.intp))
    return anchors, np.array([np.interp(np.arange(count), anchors, unit) for unit in np.eye(len(anchors))]).T


def _guide(thetas: Array, groups: Array, hessians: Iterable[Array]) -> Guide | None:
    """None if a Hessian overflows, on an outlier that the sample lacked. If X is to blame, the fallback will say so."""
    with contextlib.suppress(ValueError):
        return Guide(thetas, groups, np.array(list(hessians)))
    return None


def _sample(data: Dataset, share: float) -> Dataset:
    if share > 0.5:
        return data
    is_copied = share <= _MAX_COPIED_SHARE and share * data.elements <= MAX_COPIED_ELEMENTS
    return (sampling.gather if is_copied else sampling.thin)(data, share)


def _solve(
    ensemble: Ensemble, guide: Guide, tol: float, estimates: Points | None = None, is_warm: bool = False
) -> tuple[Optima, Points, Array]:
    """Also whether each optimum may have ties. Those that the guide fails try again with Hessians of their own."""
    (count, p), objective = guide.thetas.shape, ensemble.objective
    points, histories = Points.unknown(guide.thetas), [list[float]() for _ in range(count)]
    gaps, have_ties = np.full(count, np.inf), np.zeros(count, bool)
    m, left, allowed = objective.data.shape[0], np.arange(count), allowed_gap(tol, 1.0, 0.0)
    share = min(max(_PROOF_ROWS, _PROOF_ROWS_EACH * p, _LEAST_PROOF_SHARE * m) / m, 1.0)
    for attempts in range(_ATTEMPTS, 0, -1):
        search = JointSearch(part := ensemble.take(left), guide, is_warm)
        if estimates and attempts == _ATTEMPTS:
            search.leap(estimates)
        arrived = search.descend(allowed * share / _GAP_RATIO)
        for kind in np.unique(part.kinds[arrived]).tolist():
            own = arrived[part.kinds[arrived] == kind]
            gaps[left[own]], have_ties[left[own]] = _prove(
                part.take(own), search.points.take(own), guide, own, share, allowed
            )
        points.put(left, search.points)
        for model, history in zip(left.tolist(), search.histories, strict=True):
            histories[model] += history[bool(histories[model]) :]
        left = left[(gaps[left] == np.inf) & (search.points.costs < np.inf)]
        if attempts == 1 or not 0 < len(left) * p * p <= _HESSIAN_VALUES:
            break
        thetas = points.thetas[left]
        if not (own_guide := _guide(thetas, np.arange(len(left)), map(ensemble.hessian, left, thetas))):
            break
        guide, is_warm = own_guide, False
    return Optima(points.thetas, list(map(np.array, histories)), gaps), points, have_ties


def _prove(
    ensemble: Ensemble, points: Points, guide: Guide, places: Array, share: float, allowed: float
) -> tuple[Array, Array]:
    """The gaps and ties of models on the same rows and y, from ever larger samples of those."""
    objective, rows, groups = ensemble.objective, ensemble.rows_of(int(ensemble.kinds[0])), guide.groups[places]
    gaps, have_ties, left = np.full(len(places), np.inf), np.zeros(len(places), bool), np.arange(len(places))
    if rows.family.saturates and objective.fit_intercept and rows.family.recession(rows.targets.mean).all():
        return gaps, have_ties  # the intercept alone separates
    sample = None
    while len(left) and sample is not rows:
        sample, own = _sample(rows, share), points.take(left)
        found, steps = bound_gaps(
            replace(objective, data=sample, penalty=ensemble.penalty.take(left)),
            ensemble.scales[0],
            own,
            groups[left] // _GROUPS_A_PROOF,
        )
        # Where a fold's own rows barely hold θ, a small gap could hide what its start took from the others.
        moves = np.empty(len(left))
        for group in np.unique(groups[left]):
            step = steps.steps[is_member := groups[left] == group]
            moves[is_member] = np.vecdot(step @ guide.hessians[group], step)
        is_proven, have_ties[left] = np.maximum(found, moves / _MOST_MOVE) <= allowed * own.costs, steps.have_ties
        gaps[left[is_proven]], left, share = found[is_proven], left[~is_proven], share * _PROOF_GROWTH
    return gaps, have_ties
