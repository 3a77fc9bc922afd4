"""The choice of a route. It depends on shapes, never on values or timings, so a call repeats bit for bit."""

from fastgd._data import Rows
from fastgd._matrices.dense import Dense
from fastgd._matrices.panel import Panel
from fastgd._solver import cost_model
from fastgd._solver.cost_model import FIRST_HESSIAN, QUICK, WHOLE_GRAM, affords_gram, fits, in_passes, of_hessian
from fastgd._solver.routes.base import Job, Route
from fastgd._solver.routes.compiled import RESIDENT_VALUES, Compiled
from fastgd._solver.routes.joint import Joint
from fastgd._solver.routes.least_squares import Gram
from fastgd._solver.routes.matrix_free import MatrixFree
from fastgd._solver.routes.newton import Dual, Elimination, Newton, Within
from fastgd._solver.routes.row_space import RowSpace
from fastgd._solver.routes.sampled import MAX_COPIED_ELEMENTS, Sampled, fewest_rows, sample_for
from fastgd._solver.routes.working_set import WorkingSet

# The compiled solver's limits. Past these parameters LAPACK and working sets win, and past these values of X, which are
# far more than a cache holds, the passes that read X in place. Few rows need only their own span, not a wide Hessian.
_MAX_PARAMETERS, _MAX_WIDE_PARAMETERS, _MAX_VALUES = 320, 160, 1 << 25
# In a Hessian and its factor. With more, the general solver's Python is little beside the Hessians that it saves.
_MAX_SCREENED_PRODUCTS = 1 << 29
_MAX_ITERATED_ROWS = 200_000  # with more, a copied sample and the general solver's leaner pass repay its Python
_ROWS_A_FEATURE, _ROWS_A_CLASS = 6, 128  # in a sample whose Kronecker preconditioner is about as good as all the rows'
_FEWEST_MODELS, _LONG_ROW = 4, 48  # that repay a joint pass, and the values in a row that repay copying each target's y
_MAX_CLASSES = 8  # each pair of them costs a Gram matrix
# In all its Gram matrices, which the general solver would share among targets. That takes it a few milliseconds.
_MAX_UNSHARED_PRODUCTS = 1 << 27


def choose(job: Job) -> Route:
    """A new route for the job, with its fallbacks. One that poses smaller problems asks again for each of them."""
    data, (m, n) = job.data, job.data.shape
    if isinstance(data, Rows) and isinstance(data.matrix, Panel):
        return Within()
    if job.purpose == "screened":
        return Compiled(m, choose, job.purpose) if n * n * (m + n) <= _MAX_SCREENED_PRODUCTS else Newton()
    if _repays_joint_passes(job):
        return Joint(choose(job._replace(models=1, allows_compiled=False)), choose)
    if job.allows_compiled and (job.least_rows or m) <= (most_rows := _most_compiled_rows(job)):
        return Compiled(most_rows, choose, job.purpose)
    if job.purpose == "anchors":
        return Newton()
    if job.purpose == "sample":
        share = fewest_rows(data) / m
        return Sampled(share, False, Newton(), choose) if share <= 0.5 else Newton()
    if job.purpose == "working set":
        return _for_working_set(job)
    if job.purpose == "exact" or _repays_a_gram(job):
        return Gram()
    if job.purpose == "in place":
        return _in_place(job)
    if not job.is_smooth:
        is_wide = n > cost_model.SCREENED
        return WorkingSet(choose, _screens_paths(job), job.purpose == "path") if is_wide else _in_place(job)
    seconds = cost_model.of_row_space(data)
    if isinstance(data, Rows) and n > m and fits(m, data) and seconds < of_hessian(data) / 2:
        passes = in_passes(seconds, data)
        return RowSpace(choose) if seconds <= QUICK or passes <= FIRST_HESSIAN else MatrixFree(RowSpace(choose), passes)
    return _in_place(job)


def _most_compiled_rows(job: Job) -> int:
    """The compiled solver takes a dense X in memory, and a built-in loss."""
    data, family, (m, n) = job.data, job.data.family, job.data.shape
    if type(data) is not Rows or type(data.matrix) is not Dense or not family.is_trusted:
        return 0
    outputs = data.outputs
    if (size := outputs * (n + 1)) > _MAX_PARAMETERS or (size > _MAX_WIDE_PARAMETERS and 2 * m < n):
        return 0
    if outputs > 1:
        return 0 if data.has_offset or outputs > _MAX_CLASSES else RESIDENT_VALUES // (size + outputs * outputs)
    if family.is_quadratic and data.n_targets > 1:
        return _MAX_UNSHARED_PRODUCTS // data.n_targets // (size + 8) ** 2
    shares_passes = data.n_targets > 1 or (family.is_quadratic and job.purpose == "path")
    most = (RESIDENT_VALUES if shares_passes else _MAX_VALUES) // (size + 8)
    return most if family.is_quadratic else min(most, _MAX_ITERATED_ROWS)


def _screens_paths(job: Job) -> bool:
    """The proof needs a bound on the curvature, and enough columns must fit the compiled solver's cache."""
    data = job.data
    is_dense = type(data) is Rows and type(data.matrix) is Dense and data.outputs == 1
    return is_dense and bool(data.family.curvature_bound) and data.shape[0] * cost_model.SCREENED <= RESIDENT_VALUES


def _repays_a_gram(job: Job) -> bool:
    """Whether least squares for many penalties or targets saves more passes than the whole Gram matrix costs."""
    data = job.data
    if job.purpose == "path":
        return data.family.is_quadratic and affords_gram(data, FIRST_HESSIAN)
    return data.family.is_quadratic and data.n_targets > 1 and affords_gram(data, WHOLE_GRAM * data.n_targets)


def _for_working_set(job: Job) -> Route:
    data, size = job.data, cost_model.parameters(job.data)
    m, n = data.shape
    is_dense = type(data) is Rows and type(data.matrix) is Dense and data.outputs == 1
    if job.has_ridge and is_dense and n > max(m, cost_model.SCREENED) and cost_model.of_row_space(data) <= QUICK:
        return Dual(Newton() if job.has_room else MatrixFree())
    if not job.has_room:
        return MatrixFree()
    seconds = cost_model.of_active_set(size, job.new_columns * data.outputs) + (not job.has_hessian) * of_hessian(data)
    passes, most = in_passes(seconds, data), cost_model.PATH_HESSIAN if job.is_on_path else FIRST_HESSIAN
    return Newton() if seconds <= QUICK or passes <= most else MatrixFree(Newton(), passes)


def _in_place(job: Job) -> Route:
    data = job.data
    has_room, seconds = fits(cost_model.parameters(data), data), of_hessian(data)
    if job.is_smooth and (block_seconds := cost_model.of_elimination(data)) < seconds / 2:
        # Between two large factors even the Schur complement is expensive, and block Jacobi is often enough.
        blocks, passes = Elimination(Newton() if has_room else None), in_passes(block_seconds, data)
        return blocks if passes <= FIRST_HESSIAN / 2 else MatrixFree(blocks, passes)
    if not has_room:
        return MatrixFree(rough_share=_rough_share(job))
    exact, passes = Gram() if data.family.is_quadratic else Newton(), in_passes(seconds, data)
    # A constant Hessian is worth a few passes, because one step with it ends the search.
    if cost_model.is_small(data) or (data.family.is_quadratic and passes <= WHOLE_GRAM):
        return exact
    share, is_copied = sample_for(data)
    if in_passes(of_hessian(data, share), data) > FIRST_HESSIAN:
        return MatrixFree(exact if cost_model.is_affordable(seconds, data) else None, passes, _rough_share(job))
    dense = Sampled(share, is_copied, Newton(), choose) if share < 1 else exact
    # Softmax's Hessian takes a Gram matrix for each pair of classes, and the Kronecker preconditioner one in all. With
    # every feature under L2, the duality gap needs no exact Hessian.
    if job.is_smooth and job.has_ridge and cost_model.affords_kronecker(data) and not is_copied:
        return MatrixFree(dense, cost_model.HESSIANS_A_FIT * passes, _rough_share(job))
    return dense


def _rough_share(job: Job) -> float:
    """Of the rows, for a Kronecker preconditioner's first estimates. 0 if there should be none."""
    data, (m, n) = job.data, job.data.shape
    if not (job.is_smooth and job.has_ridge and data.has_rough_gram and cost_model.affords_kronecker(data)):
        return 0.0
    rows = max(_ROWS_A_FEATURE * n, _ROWS_A_CLASS * data.outputs)
    return rows / m if 3 * rows < 2 * m and rows * n <= MAX_COPIED_ELEMENTS else 1.0


def _repays_joint_passes(job: Job) -> bool:
    """Each model must have one output and a strictly convex built-in loss, and a sample must be enough to start it."""
    data, family, (m, n) = job.data, job.data.family, job.data.shape
    if (
        job.models < _FEWEST_MODELS
        or data.outputs > 1
        or family.is_quadratic
        or family.has_linear_tails
        or not family.is_trusted
    ):
        return False
    is_dense = not data.is_sparse and data.factor_of is None
    if data.n_targets > 1:
        is_long = data.elements >= _LONG_ROW * m
        return is_long and sample_for(data)[1] and not (job.allows_compiled and m <= _most_compiled_rows(job))
    is_tall = n < _MAX_PARAMETERS and m >= 2 * fewest_rows(data)
    return is_dense and is_tall and cost_model.saved_by_joint_passes(data, job.models) > 0
