import subprocess
import sys
import warnings
from functools import partial

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

from camns_cvx import nmf
from camns_cvx.sweep import sweep


def normal(rng, size=5):
    return rng.normal(size=size)


def run(methods, grid=None, data=normal, score=lambda result, draw: result, trials=3, **options):
    return sweep(methods, data, grid or {}, score=score, trials=trials, **options)


def test_table_is_tidy_and_settings_reach_those_who_name_them():
    methods = {"size": len, "<b>": lambda draw, power: len(draw) ** power}
    table = run(methods, {"size": [2, 3], "power": [2]}, trials=1)
    frame = pd.DataFrame(table)
    assert " ".join(frame) == "method size power trial score seconds error warnings"
    assert frame.score.tolist() == [2, 4, 3, 9]
    assert "&lt;b&gt;" in table._repr_html_() and "4 rows, 0 failed" in repr(table)
    with pytest.raises(ValueError, match="'sise'"):
        run(methods, {"sise": [2]})


def test_a_method_cannot_spoil_the_draw():
    methods = {"spoil": lambda draw: draw.fill(0), "keep": lambda draw: None}
    scores = run(methods, score=lambda result, draw: draw[0])["score"]
    assert np.array_equal(scores[::2], scores[1::2]) and len(set(scores)) == 3


def test_errors_and_warnings_are_rows_and_one_summary():
    def noisy(draw):
        warnings.warn("careful", stacklevel=1)
        return {"a": 1, "b": 2}

    with pytest.warns(UserWarning, match="3 of 6 rows failed.*3 of 6 rows warned") as caught:
        table = run({"noisy": noisy, "broken": lambda draw: 1 / 0})
    assert len(caught) == 1 and table.scores == ["a", "b"] and np.isnan(table["a"][1])
    assert table["error"][1].startswith("ZeroDivisionError")
    assert table["warnings"][:2].tolist() == ["UserWarning: careful", None]


def test_sys_exit_is_a_failed_row():
    with pytest.warns(UserWarning, match="3 of 6 rows failed, such as SystemExit: 2"):
        table = run({"exits": lambda draw: sys.exit(2), "size": len})
    assert table.complete and table["score"][1::2].tolist() == [5, 5, 5]


def test_a_method_runs_once_for_a_setting_that_it_does_not_take():
    calls = []
    methods = {
        "plain": lambda draw: calls.append("plain") or draw.sum(),
        "tuned": lambda draw, power: calls.append("tuned") or draw.sum() ** power,
    }
    frame = pd.DataFrame(run(methods, {"power": [1, 2, 3], "size": [2, 4]}, trials=2))
    assert (calls.count("plain"), calls.count("tuned")) == (4, 12)
    plain, tuned = (frame[frame.method == name] for name in methods)
    np.testing.assert_allclose(plain.score.values**plain.power.values, tuned.score)


def test_a_score_may_be_an_array():
    table = run({"all": lambda draw: draw}, {"size": [2, 3]})
    assert pd.DataFrame(table).explode("score").shape[0] == 15
    medians = np.median(np.reshape([each.mean() for each in table["score"]], (2, 3)), axis=1)
    np.testing.assert_allclose(table.plot().axes[0].lines[0].get_ydata(), medians)


def test_interrupt_keeps_the_rows_so_far():
    def stop(draw):
        if len(draw) == 2:
            raise KeyboardInterrupt
        return 1

    with pytest.warns(UserWarning, match="interrupted after 3 of 6 runs"):
        table = run({"stop": stop}, {"size": [1, 2]})
    assert table["trial"].tolist() == [0, 1, 2] and not table.complete


def test_workers_change_nothing():
    weight = cp.Parameter(nonneg=True, value=2.0)
    methods = {
        "mean": lambda draw: draw.mean(),
        "threads": lambda draw: max(pool["num_threads"] for pool in threadpool_info()),
        "fresh id": lambda draw: cp.Variable().id > weight.id,
    }
    one, two = (run(methods, n_jobs=n)["score"] for n in (1, 2))
    assert np.array_equal(one, two) and (one.reshape(3, 3)[:, 1:] == 1).all()
    assert run(methods, seed=1)["score"][0] != one[0]


@pytest.mark.parametrize("before", ["", "threadpool_limits(2)"], ids=["unlimited", "limited"])
def test_trials_in_threads_leave_the_blas_threads_as_they_were(before):
    """In a process of its own, since the tests' own limit would hide any change."""
    script = f"""
import time, joblib, camns_cvx as cx
from threadpoolctl import threadpool_info, threadpool_limits
threads = lambda: [pool["num_threads"] for pool in threadpool_info()]
{before}
found = threads()
methods = {{"threads": lambda pause: time.sleep(pause) or max(threads())}}
with joblib.parallel_config(backend="threading"):
    table = cx.sweep(
        methods, lambda rng: rng.random() / 30, {{}}, score=lambda n, _: n, trials=9, n_jobs=3
    )
assert set(table["score"]) == {{1}} and threads() == found, (table, threads(), found)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dask_cluster():
    import distributed  # slow to import, and used only here

    methods = {"mean": lambda draw: draw.mean()}
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1}
    with (
        distributed.LocalCluster(threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        table = run(methods, n_jobs=-1)
    assert np.array_equal(table["score"], run(methods)["score"])


def test_plot_draws_medians():
    table = run({"first": lambda draw: draw.sum()}, {"size": [3, 1]})
    ax = Figure().subplots()
    assert table.plot(ax=ax) is ax.figure
    medians = np.median(table["score"].reshape(2, 3), axis=1)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, medians[1]], [3, medians[0]]])


def test_a_method_that_keeps_its_result_on_an_interrupt_still_stops_the_sweep():
    calls = []

    def interrupt(state):
        if len(calls) == 2 and state.iteration == 1:
            raise KeyboardInterrupt

    def fit(X):
        calls.append(1)
        return nmf(X, 1, callback=interrupt)

    with pytest.warns(UserWarning, match="interrupted after 1 of 5"):
        table = sweep(
            {"nmf": fit}, lambda rng: rng.random((4, 9)), {}, score=lambda *_: 0, trials=5
        )
    assert not table.complete and len(calls) == 2


def test_a_partial_keeps_its_value_and_options_get_what_data_does_not_name():
    def named(draw, weight):
        return weight

    methods = {
        "named": named,
        "fixed": partial(named, weight=7),
        "options": lambda draw, **options: sum(options.values()),
    }
    table = run(methods, {"size": [100], "weight": [1, 2]}, trials=1)
    assert table["score"].tolist() == [1, 7, 1, 2, 7, 2]


def test_a_score_that_is_named_as_a_column_stops_the_sweep_at_once():
    calls = []
    with pytest.raises(ValueError, match="rename the score 'error'"):
        run({"m": calls.append}, score=lambda result, draw: {"error": 1})
    assert len(calls) == 1


def test_text_is_kept_beside_the_scores(tmp_path):
    for _ in range(2):
        table = run({"m": len}, score=lambda n, _: {"by": "lp", "n": n}, checkpoint=tmp_path / "f")
        assert table["by"].tolist() == ["lp"] * 3 and table.scores == ["n"]
