import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import camns_cvx as cx

STUDY = """
import abc, dataclasses, os, sys, camns_cvx as cx

@dataclasses.dataclass
class Options(abc.ABC):
    steps: list = dataclasses.field(default_factory=lambda: [cx.steps.nmf(max_iter=5)])

def method(draw, power, options=Options()):
    print("ran", flush=True)
    if power == 3 and os.environ.get("HANG"):
        sys.stdin.read()
    return draw**power if "a" in {"a", "b", "c"} else None

def study(checkpoint):
    return cx.sweep({"m": method}, lambda rng: rng.random(2), {"power": [1, 2, 3]},
                    score=lambda result, draw: result, trials=2, checkpoint=checkpoint)
"""


def run(path, method, values=(1, 2), trials=2, **options):
    def data(rng):
        return rng.random()

    grid, options = {"k": values}, {"trials": trials, "checkpoint": path, **options}
    return cx.sweep({"m": method}, data, grid, score=lambda result, draw: result, **options)


def scaled(draw, k):
    print("ran")
    return k * draw


def test_a_killed_sweep_resumes(tmp_path, capsys):
    path = tmp_path / "rows.jsonl"
    command = [sys.executable, "-c", STUDY + "study(sys.argv[1])", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"HANG": "1"}, **pipes) as child:
        assert [child.stdout.readline().strip() for _ in range(5)] == [b"ran"] * 5
        child.kill()
    assert pd.read_json(path, lines=True).power.tolist() == [1, 1, 2, 2]

    exec(STUDY, namespace := {"__name__": "__main__"})
    resumed = namespace["study"](path)
    assert capsys.readouterr().out.count("ran") == 2 and resumed.complete
    whole = namespace["study"](None)
    assert list(resumed) == list(whole)
    np.testing.assert_array_equal(np.stack(resumed["score"]), np.stack(whole["score"]))


@pytest.mark.parametrize("kept", [3, 40, -1])
def test_a_line_that_was_cut_short_costs_only_itself(tmp_path, capsys, kept):
    path = tmp_path / "rows.jsonl"
    whole = run(path, scaled)
    *lines, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines) + last[:kept])
    capsys.readouterr()
    for _ in range(2):
        assert np.array_equal(run(path, scaled)["score"], whole["score"])
    assert capsys.readouterr().out.count("ran") == (kept > 0)


DEFINITIONS = """
import dataclasses, enum, functools, typing
from camns_cvx.sweep.fingerprint import fingerprint

class Annotated:
    count: int = {0}

class Fields(typing.NamedTuple):
    count: int = {0}

@dataclasses.dataclass(frozen=True, slots=True)
class Generic[T]:
    count: T = {0}

class Members(enum.Enum):
    count = {0}

@functools.singledispatch
def dispatched(value: object):
    return {0}

print(*map(fingerprint, (Annotated, Fields, Generic, Members, dispatched)))
"""


def test_fingerprints_are_equal_between_processes_unless_the_code_differs():
    def compute_fingerprints(count):
        command = [sys.executable, "-c", DEFINITIONS.format(count)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    first, repeated, edited = map(compute_fingerprints, (1, 1, 2))
    assert len(first) == 5 and first == repeated and set(first).isdisjoint(edited)


def test_rows_of_another_package_version_are_computed_again(tmp_path, monkeypatch, capsys):
    run(tmp_path / "rows", scaled)
    monkeypatch.setattr(sys.modules["camns_cvx.sweep.checkpoint"], "__version__", "99")
    with pytest.warns(UserWarning, match="version of camns_cvx"):
        run(tmp_path / "rows", scaled)
    assert capsys.readouterr().out.count("ran") == 8


def test_a_checkpoint_of_an_earlier_release_opens_and_keeps_its_rows(tmp_path):
    released = Path(__file__).parent / "samples" / "checkpoint-0.1.0.jsonl"
    path = released.copy_into(tmp_path)
    with pytest.warns(UserWarning, match="version of camns_cvx"):
        table = run(path, scaled)
    assert path.read_bytes().startswith(released.read_bytes())
    rows = pd.read_json(path, lines=True)
    np.testing.assert_allclose(rows.score, np.tile(table["score"], 2))
    assert (rows["_version"] == cx.__version__).tolist() == [False] * 4 + [True] * 4


def test_a_larger_study_runs_only_what_is_new(tmp_path, capsys):
    run(tmp_path / "rows", scaled)
    table = run(tmp_path / "rows", scaled, (3, 2, 1), trials=3)
    assert capsys.readouterr().out.count("ran") == 9
    assert np.array_equal(table["score"], run(None, scaled, (3, 2, 1), trials=3)["score"])


def closing_over(value):
    return lambda draw, k: np.sum(getattr(value, "value", value))


def with_a_helper(n):
    exec(f"def helper(): return {n}\ndef method(draw, k): return helper()", namespace := {})
    return namespace["method"]


def in_a_module(code, n):
    own = ModuleType("own")
    exec("import functools\n" + code.format(n), vars(own))
    return lambda draw, k: own.Model().fit()


@pytest.mark.parametrize(
    "make",
    [
        lambda n: eval(f"lambda draw, k: {n}"),
        lambda n: partial(lambda draw, k, weight: weight, weight=n),
        lambda n: closing_over(np.r_[np.zeros(2000), n, np.zeros(2000)]),
        lambda n: closing_over(cp.Parameter(value=n)),
        with_a_helper,
        partial(
            in_a_module, "class Model:\n n: {}\n def fit(s): return type(s).__annotations__['n']"
        ),
        partial(in_a_module, "class Model:\n def fit(self): return {}"),
        partial(in_a_module, "class Base: n = {}\nclass Model(Base):\n def fit(s): return s.n"),
        partial(in_a_module, "class Model:\n @property\n def fit(self): return lambda: {}"),
        partial(
            in_a_module, "@functools.cache\ndef f(): return {}\nclass Model: fit = staticmethod(f)"
        ),
    ],
)
def test_rows_of_other_code_are_not_taken(tmp_path, make):
    path = tmp_path / "rows"
    run(path, make(1))
    with pytest.warns(UserWarning, match="'m'.*computed again"):
        assert set(run(path, make(2))["score"]) == {2}
    assert set(run(path, make(1))["score"]) == {1} and len(path.read_text().splitlines()) == 8


def test_settings_that_print_alike_are_told_apart(tmp_path):
    values = [lambda: 1, lambda: 2]
    for _ in range(2):
        table = run(tmp_path / "rows", lambda draw, k: k(), values)
        assert table["score"].tolist() == [1, 1, 2, 2]
    assert table.plot().axes[0].lines[0].get_ydata().tolist() == [1, 2]


def test_a_failed_row_is_tried_again(tmp_path):
    def reads(draw, k):
        return float((tmp_path / "input").read_text())

    with pytest.warns(UserWarning, match="4 of 4 rows failed"):
        run(tmp_path / "rows", reads)
    (tmp_path / "input").write_text("7")
    assert set(run(tmp_path / "rows", reads)["score"]) == {7}


def test_another_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "data.csv").write_text("a,b")
    with pytest.raises(ValueError, match="not a sweep's checkpoint"):
        run(tmp_path / "data.csv", scaled)
    assert (tmp_path / "data.csv").read_text() == "a,b"


def test_a_new_function_in_ones_own_module_keeps_the_rows(tmp_path):
    for more in ("", "\ndef other(): pass"):
        run(tmp_path / "rows", in_a_module("class Model:\n def fit(self): return {}" + more, 1))
    assert len((tmp_path / "rows").read_text().splitlines()) == 4


def test_steps_with_other_options_are_other_settings(tmp_path):
    for n in (1, 2):
        run(tmp_path / "rows", lambda draw, k: 0, [[cx.steps.nmf(max_iter=n)]], trials=1)
    assert len((tmp_path / "rows").read_text().splitlines()) == 2
