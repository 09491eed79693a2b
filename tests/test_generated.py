"""A quick slice of the generated tests. `pytest tests/test_generated.py --seeds 3000` runs more."""

import pytest
from random_edits import (
    FAMILIES,
    check_barrier,
    check_returned_factors,
    check_solves,
    check_source_scales,
)
from random_factorisations import check_incidental


@pytest.mark.parametrize("family", FAMILIES)
def test_every_route_agrees_with_a_plain_twin(family, seeds):
    compared = sum(check_solves(FAMILIES[family], seed) for seed in seeds)
    assert compared > len(seeds)  # most of the three solves of a case have an optimum


def test_the_barrier_agrees_with_a_plain_twin(seeds):
    assert sum(map(check_barrier, seeds)) > len(seeds) / 5


@pytest.mark.parametrize("family", ["nested_atoms", "redundant_rows"])
def test_the_barrier_takes_nested_atoms_and_redundant_rows(family, seeds):
    assert sum(check_barrier(seed, FAMILIES[family]) for seed in seeds[::2]) > 0


@pytest.mark.parametrize("check", [check_returned_factors, check_source_scales])
def test_returned_factors_solve_the_written_problem(check, seeds):
    for seed in seeds[::2]:
        check(seed)


def test_nmf_does_not_hang_on_incidentals(seeds):
    for seed in seeds[::2]:
        check_incidental(seed)


@pytest.mark.parametrize("seed", [904, 1198, 1329, 1503])
def test_an_answer_with_a_wide_gap_is_not_taken_for_the_optimum(seed):
    """A far limit or a tiny weight makes the first guess of a variable's size far too large."""
    assert check_solves(FAMILIES["half_step"], seed) == 3


def test_phase_one_may_end_on_the_edge_of_the_objectives_domain():
    assert check_barrier(1728)
