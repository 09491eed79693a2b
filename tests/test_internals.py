"""What stage/internals.py assumes of cvxpy, and that no other file assumes anything."""

import ast
import inspect
import tomllib
from pathlib import Path

import cvxpy as cp
import numpy as np

import camns_cvx as cx
from camns_cvx.stage import internals
from camns_cvx.stage.conic.program import ConeProgram

ROOT = Path(__file__).parent.parent
RNG = np.random.default_rng(0)


def test_only_one_file_reaches_into_cvxpy():
    private = {"save_value", "save_dual_value", "numeric", "_status", "_domain", "_name"}
    for path in (ROOT / "camns_cvx").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_import = isinstance(node, ast.ImportFrom) and (node.module or "").startswith(
                "cvxpy."
            )
            is_private = isinstance(node, ast.Attribute) and node.attr in private
            assert path.name == "internals.py" or not (is_import or is_private), path


def test_the_declared_version_is_the_one_tested():
    major, minor = map(int, cp.__version__.split(".")[:2])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert f"cvxpy>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]


def test_the_annotations_of_public_methods_can_be_evaluated():
    """Python evaluates them lazily, so a name under TYPE_CHECKING would fail only here."""
    classes = [value for name in cx.__all__ if isinstance(value := getattr(cx, name), type)]
    methods = [method for each in classes for method in vars(each).values()]
    for method in filter(inspect.isfunction, methods):
        assert inspect.signature(method).parameters


def test_the_compiled_form_is_cvxpys_own():
    G, h = RNG.standard_normal((30, 4)), RNG.random(30)
    x, Y, p = cp.Variable(4), cp.Variable((2, 2), nonneg=True), cp.Parameter((2, 4))
    p.value = RNG.random((2, 4))
    matrix = internals.shared_constant(G, "G")
    constraints = [cp.norm(x) <= Y[0, 0], p @ x == Y[1], matrix @ x <= h]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(p @ x) - cp.sum(cp.log(Y)) + 7), constraints)
    program, expected = ConeProgram(problem), problem.get_problem_data(cp.CLARABEL)[0]
    data = program.data()
    assert matrix.value is G and data.constant == 7
    np.testing.assert_allclose(program.A.filled(data.A).toarray(), expected["A"].toarray())
    np.testing.assert_allclose(program.P.filled(data.P).toarray(), np.triu(expected["P"].toarray()))
    np.testing.assert_allclose(np.r_[data.q, data.b], np.r_[expected["c"], expected["b"]])
    assert np.bincount(program.row_block)[-1] == 3 * Y.size  # the exponential cones are one block
    assert list(np.bincount(program.cone_of_row)[program.n_linear :]) == [5, 3, 3, 3, 3]


def test_an_atom_gives_its_own_domain_and_value():
    x = cp.Variable(2, nonneg=True)
    (limit,) = internals.own_domain(cp.log(x - 1))
    internals.assign(x, np.array([-1.0, 3.0]))
    assert list(limit.expr.value) == [2, -2]
    assert list(internals.applied(cp.abs(x), [np.array([-4, 5])])) == [4, 5]


def test_ids_come_from_one_counter():
    internals.skip_ids_to(later := internals.next_id() + 1000)
    assert cp.Variable().id >= later
