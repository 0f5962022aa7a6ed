import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

from benchmarks import trial
from benchmarks.cma_es import Standardiser
from tests.benchmarks_suite.helpers import settings_of


def test_a_box_is_standardised_over_all_batches_and_the_rest_is_one_hot():
    standardiser = Standardiser(spaces.Dict(a=spaces.Box(-np.inf, np.inf, (2,), np.float64), b=spaces.Discrete(2)))
    kelvins = np.random.default_rng(0).normal(350, 0.01, 50)
    flat = np.array([standardiser.flatten({"a": [kelvin, 7], "b": n % 2}) for n, kelvin in enumerate(kelvins)])
    for batch in np.split(flat, [3, 20]):
        standardiser.update(batch)
    assert standardiser(flat)[:, 0] == pytest.approx((kelvins - kelvins.mean()) / kelvins.std())
    assert standardiser(flat)[:2, 1:].tolist() == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "algorithm, task, sigma, steps, least",
    [("cma-es-linear", "Cruise", 0.02, 12_000, -6), ("cma-es", "Sorter", 1, 8000, 15)],
)
def test_nears_a_known_optimum(algorithm, task, sigma, steps, least):
    settings = dataclasses.replace(settings_of(algorithm, task, steps), kwargs={"sigma": sigma}, evaluations=1)
    first, last = trial.run_trial(settings, 0)["returns"]
    assert first < least < last


def test_an_untrained_policy_takes_the_middle_of_the_range():
    model = trial.build(settings_of("cma-es", "Newsvendor"), 0)
    assert model.predict(np.array([[60.0], [140.0]]))[0].tolist() == [[500], [500]]
