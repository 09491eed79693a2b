"""Every use of cvxpy beyond its documented interface. tests/test_internals.py pins each one.

The rest of the package imports only `cvxpy` itself, and reads a tree through each node's `args`
and constructor arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

try:
    from cvxpy.atoms.affine.add_expr import AddExpression as Add
    from cvxpy.atoms.affine.affine_atom import AffAtom as AffineAtom
    from cvxpy.atoms.affine.binary_operators import DivExpression as Divide
    from cvxpy.atoms.affine.binary_operators import MulExpression as MatMul
    from cvxpy.atoms.affine.concatenate import Concatenate
    from cvxpy.atoms.affine.diag import diag_mat
    from cvxpy.atoms.affine.hstack import Hstack
    from cvxpy.atoms.affine.index import index, special_index
    from cvxpy.atoms.affine.promote import Promote
    from cvxpy.atoms.affine.sum import Sum
    from cvxpy.atoms.affine.transpose import transpose as Transpose
    from cvxpy.atoms.affine.unary_operators import NegExpression as Negate
    from cvxpy.atoms.affine.vstack import Vstack
    from cvxpy.atoms.atom import Atom
    from cvxpy.atoms.elementwise.elementwise import Elementwise
    from cvxpy.atoms.elementwise.huber import HuberAtom as Huber
    from cvxpy.atoms.elementwise.power import Power, PowerApprox
    from cvxpy.atoms.pnorm import Pnorm
    from cvxpy.atoms.quad_form import QuadForm
    from cvxpy.constraints import Equality, Inequality
    from cvxpy.lin_ops.lin_utils import ID_COUNTER
    from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import dims_to_solver_cones
    from cvxpy.transforms.indicator import indicator as Indicator
except ImportError as error:
    raise ImportError(
        f"camns_cvx needs cvxpy 1.10, and {cp.__version__} is installed: "
        'run uv pip install "cvxpy==1.10.*"'
    ) from error

__all__ = [
    "Add",
    "AffineAtom",
    "Atom",
    "Divide",
    "Equality",
    "Huber",
    "Indicator",
    "Inequality",
    "MatMul",
]
__all__ += ["Negate", "Pnorm", "Power", "QuadForm", "Sum", "Transpose"]

BROADCASTS = (Promote, cp.broadcast_to)
ARITHMETIC = (Add, Negate, cp.multiply, Divide)
ENTRYWISE = (*ARITHMETIC, *BROADCASTS, Elementwise)
# Atoms that only pick entries of their arguments, or put them in another order.
SELECTIONS = (index, special_index, Transpose, cp.reshape, diag_mat, Hstack, Vstack, Concatenate)
# Affine atoms in which a constant argument is an offset, and not a coefficient.
ADDITIVE = (Add, Hstack, Vstack, Concatenate)
# Powers and norms of order 2 or so, whose value depends on every entry wherever it is evaluated.
POWER_ATOMS = (Power, Pnorm, QuadForm, cp.quad_over_lin)
REARRANGEMENTS = (*SELECTIONS, *BROADCASTS, Negate, cp.multiply, Divide)


def shared_constant(value: Any, name: str) -> cp.Constant:
    """A Constant that refers to a float64 array; `cp.Constant` itself would copy it."""
    constant = cp.Constant(0.0, name=name)
    constant._value, constant._shape, constant._sparse = value, value.shape, sp.issparse(value)
    constant._is_shared = True
    return constant


def is_shared(expr: cp.Expression) -> bool:
    """Whether `expr` is a `shared_constant`, which holds the package's own data."""
    return getattr(expr, "_is_shared", False)


def is_named(constant: cp.Constant) -> bool:
    return constant._name is not None


def assign(leaf: cp.Variable | cp.Parameter, value: Any) -> None:
    """Like `leaf.value = value`, without its checks and its copy."""
    leaf.save_value(value)


def assign_dual(constraint: cp.Constraint, value: Any) -> None:
    if value is not None:
        return constraint.save_dual_value(value)
    for variable in constraint.dual_variables:
        variable.save_value(None)
    return None


def has_one_dual(constraint: cp.Constraint) -> bool:
    """False for a cone, which has one for each argument."""
    return len(constraint.dual_variables) == 1


def assign_zero_dual(constraint: cp.Constraint) -> None:
    for variable in constraint.dual_variables:
        variable.save_value(np.zeros(variable.shape))


def share_duals(constraint: cp.Constraint, copy: cp.Constraint) -> None:
    for own, other in zip(constraint.dual_variables, copy.dual_variables, strict=True):
        own.save_value(other.value)


class _Pending(cp.Variable):
    """A dual variable that calls `find` when it is first read."""

    find: Callable[[], None] | None = None

    @property
    def value(self) -> Any:
        if self.find is not None:
            self.find()
        return self._value

    def save_value(self, value: Any, sparse_path: bool = False) -> None:
        self.find, self._value = None, value


def put_off_duals(constraint: cp.Constraint, find: Callable[[], None]) -> None:
    """`find` must assign the constraint's duals."""
    constraint.dual_variables = [_Pending(v.shape, var_id=v.id) for v in constraint.dual_variables]
    for variable in constraint.dual_variables:
        variable.find = find


def record_outcome(problem: cp.Problem, status: str, value: float | None) -> None:
    """Set what `problem.status` and `problem.value` return."""
    problem._status, problem._value = status, value


def applied(atom: Atom, values: list[Any]) -> Any:
    """The atom's function of these values of its arguments."""
    return atom.numeric(values)


def with_args(node: Any, args: list[cp.Expression]) -> Any:
    """The same atom or constraint on other arguments."""
    return node.copy(args)


def own_domain(atom: Atom) -> list[cp.Constraint]:
    """Where the atom itself is finite, as cvxpy compiles it, whatever its arguments need."""
    if isinstance(atom, Power) and _is_compiled_as_even(atom):
        return []  # `_domain` gives `x >= 0` for an exponent such as 2.0, which is not an int
    return atom._domain()


def _is_compiled_as_even(power: Power) -> bool:
    """An even exponent is compiled as |x|ᵖ in a power cone, and otherwise only if it is 2ᵏ."""
    exponent = power.p_used
    if exponent is None or exponent <= 0 or exponent % 2:
        return False
    return not isinstance(power, PowerApprox) or int(exponent).bit_count() == 1


def next_id() -> int:
    """cvxpy tells its objects apart by a count that restarts in each process."""
    return ID_COUNTER.count


def skip_ids_to(count: int) -> None:
    ID_COUNTER.count = max(ID_COUNTER.count, count)


@dataclass(frozen=True)
class EntryMap:
    """`matrix @ parameters` gives the entries of a sparse matrix, at `rows` and `columns`."""

    matrix: Any
    rows: np.ndarray
    columns: np.ndarray


class Compiled:
    """cvxpy's form of a DPP problem for Clarabel, as maps from one vector of all Parameters.

    Going to it directly makes a repeated solve several times cheaper than `Problem.solve`.
    `Ab` holds −A with b as a last column, and `q` the linear cost with its constant last.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self._problem = problem
        compiled = partial(problem.get_problem_data, cp.CLARABEL, solver_opts={})
        try:
            data, self._chain, self._inverse = compiled(canon_backend=cp.COO_CANON_BACKEND)
        except ValueError:  # the quicker backend fails on weights times a stack with a constant
            data, self._chain, self._inverse = compiled(canon_backend=cp.SCIPY_CANON_BACKEND)
        self._program = program = data[cp.settings.PARAM_PROB]
        dims = data["dims"]
        self.n_columns, self.cones = program.x.size, dims_to_solver_cones(dims)
        self.n_equalities, self.n_linear = dims.zero, dims.zero + dims.nonneg
        # The rows of each cone that is not linear, in the order of the rows.
        self.second_order = list(dims.soc)
        self.semidefinite = [k * (k + 1) // 2 for k in dims.psd]
        self.n_exponential = dims.exp
        self.exponents = list(dims.p3d)
        self.general_powers = [len(alphas) + 1 for alphas in dims.pnd]
        self.constraint_sizes = [constraint.size for constraint in program.constraints]
        self.variable_starts = sorted(program.var_id_to_col.values())
        self.Ab, self.P = self._entry_map(program.reduced_A), self._entry_map(program.reduced_P)
        self.q = program.q

    def _entry_map(self, tensor: Any) -> EntryMap:
        if tensor.problem_data_index is None:
            nowhere = np.zeros(0, dtype=int)
            return EntryMap(np.zeros((0, self._program.total_param_size + 1)), nowhere, nowhere)
        rows, starts, shape = tensor.problem_data_index
        return EntryMap(tensor.reduced_mat, rows, np.repeat(np.arange(shape[1]), np.diff(starts)))

    def parameters(self) -> np.ndarray:
        """The Parameters' current values, and then a 1."""
        for reduction in self._chain.reductions:
            reduction.update_parameters(self._problem)
        values = np.ones(self._program.total_param_size + 1)
        for parameter in self._program.parameters:
            value = parameter.value
            value = np.ravel(value.toarray() if sp.issparse(value) else value, order="F")
            start = self._program.param_id_to_col[parameter.id]
            values[start : start + value.size] = value
        return values

    def unpack(self, x: np.ndarray, z: np.ndarray) -> None:
        """Leave a primal and a dual point in the problem's variables and constraints."""
        raw = SimpleNamespace(status="Solved", x=x, z=z, obj_val=0.0, solve_time=0.0, iterations=0)
        solution = self._chain.invert(raw, self._inverse)
        for variable in self._problem.variables():
            assign(variable, solution.primal_vars[variable.id])
        for constraint in self._problem.constraints:
            assign_dual(constraint, solution.dual_vars.get(constraint.id))
