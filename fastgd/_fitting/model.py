"""What `fit` solves, once the data is checked. `Absorption` is the other kind."""

from dataclasses import dataclass

from fastgd._base.types import Array
from fastgd._data import Dataset
from fastgd._fitting import many_targets
from fastgd._fitting.run import Outcome, StopRules, solve
from fastgd._inference.request import CovarianceRequest
from fastgd._solver.problem import Problem, Specification


@dataclass
class Model:
    data: Dataset

    def solve(
        self, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None,
        request: CovarianceRequest | None,
    ) -> Outcome:  # fmt: skip
        if self.data.n_targets > 1:
            return many_targets.solve(self.data, spec, rules, l1, l2, init, request)
        outcome = solve(problem := Problem(self.data, spec), rules, l1, l2, init)
        return outcome.with_covariance(problem, request, rules) if request else outcome

    def solve_for_scores(
        self, spec: Specification, rules: StopRules, l1: float, l2: float, init: Array | None
    ) -> tuple[Outcome, Dataset, Array]:
        """For one target. With the outcome come some data, and the parameters that give its scores there."""
        outcome = solve(problem := Problem(self.data, spec), rules, l1, l2, init)
        return outcome, problem.view, problem.centred(outcome.theta)
