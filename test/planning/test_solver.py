import itertools

import highspy
import numpy as np
import pytest

from shardfold.passes.solver import solve as solving
from shardfold.passes.solver.integer_program import solve_exactly
from shardfold.passes.solver.problem import Capacity, Problem


def random_problem(seed, variables=6, most_labels=4):
    random = np.random.default_rng(seed)
    problem = Problem([random.random(random.integers(1, most_labels + 1)) for _ in range(variables)])
    for _ in range(3 * variables):
        first, second = random.integers(variables, size=2).tolist()
        problem.add_pair(first, second, random.random((len(problem.unary[first]), len(problem.unary[second]))))
    return problem


def labellings(problem):
    return itertools.product(*(range(len(costs)) for costs in problem.unary))


@pytest.mark.parametrize("seed", range(25))
def test_small_problems_equal_brute_force(seed):
    problem = random_problem(seed)
    solution = solving.solve(problem)
    least = min(map(problem.cost, labellings(problem)))
    assert (problem.cost(solution.labels), solution.cost) == pytest.approx((least, least))
    assert solution.bound <= least + 1e-9


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_of_message_passing_is_a_bound(seed):
    problem = random_problem(seed)
    solution = solving._solve_core(problem, np.inf, thorough=False)
    assert solution.cost == pytest.approx(problem.cost(solution.labels))
    assert solution.bound <= min(map(problem.cost, labellings(problem))) + 1e-5  # messages are float32


@pytest.mark.parametrize("seed", range(10))
def test_a_blend_is_the_cheapest_within_the_capacity(seed):
    problem = random_problem(seed, most_labels=2)
    usage = {variable: 1 - costs for variable, costs in enumerate(problem.unary)}

    def used(labels):
        return sum(usage[variable][label] for variable, label in enumerate(labels))

    everything = list(labellings(problem))
    limit = np.mean([min(map(used, everything)), max(map(used, everything))])
    labels = solving.blend(problem, [everything[0], everything[-1]], [Capacity(usage, limit)])
    assert used(labels) <= limit + 1e-9
    assert problem.cost(labels) == pytest.approx(min(problem.cost(each) for each in everything if used(each) <= limit))


def test_the_users_own_solves_may_have_other_threads():
    def users_solve():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 2)
        highs.addVar(1, 2)
        return highs.run()

    problem = random_problem(0)
    best = min(map(problem.cost, labellings(problem)))
    for _ in range(2):
        assert problem.cost(solve_exactly(problem).labels) == pytest.approx(best)
        assert users_solve() == highspy.HighsStatus.kOk
