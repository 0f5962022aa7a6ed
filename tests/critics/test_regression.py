import numpy as np
import pytest
import torch as th

from sb3_pbvf.critics.gaussian_process import GaussianProcess, most_likely_process
from sb3_pbvf.critics.scaling import TargetScale
from sb3_pbvf.pssvf.process import EpisodeProcess, Visits


def kernel(a, b, length_scale):
    r = np.sqrt(3) * np.linalg.norm(a[:, None] - b, axis=-1) / length_scale
    return (1 + r) * np.exp(-r)


@pytest.mark.parametrize("seed", range(4))
def test_posterior_and_its_gradient_match_the_textbook(seed):
    rng = np.random.default_rng(seed)
    x, y, queries = rng.normal(size=(30, 3)) + 100, rng.normal(size=30) + 5, rng.normal(size=(4, 3)) + 100
    inverse, residuals = np.linalg.inv(kernel(x, x, 2.0) + 0.1 * np.eye(30)), y - y.mean()

    def mean(points):
        return kernel(points, x, 2.0) @ inverse @ residuals + y.mean()

    process, points = GaussianProcess(th.tensor(x).float(), th.tensor(y)[:, None], 2.0, 0.1), th.tensor(queries).float()
    np.testing.assert_allclose(process.mean(points)[:, 0], mean(queries), atol=1e-3)
    cross = kernel(queries, x, 2.0)
    variance = (1 - (cross @ inverse * cross).sum(1)) * (residuals @ inverse @ residuals / 30)
    np.testing.assert_allclose(process.std(points)[:, 0], np.sqrt(variance), atol=1e-3)
    differences = np.stack([(mean(queries + step) - mean(queries - step)) / 2e-5 for step in 1e-5 * np.eye(3)], 1)
    np.testing.assert_allclose(process.gradient(points), differences, atol=1e-3)


@pytest.mark.parametrize("with_visits", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_episode_process_is_the_joint_posterior_s_mean_over_starts_and_seeds(seed, with_visits):
    rng = np.random.default_rng(seed)
    shapes = [(30, 6), (30, 2), 30, (4, 6), (30, 6), (3, 3), (1, 6)]
    x, starts, y, queries, features, of_probes, centre = (rng.normal(size=shape) for shape in shapes)
    alike, groups, share = kernel(starts, starts, 1.0), rng.integers(-1, 5, 30), 0.5 if with_visits else 1

    def joint(on_points, on_starts, own_features):
        return on_points * (share * (1 + on_starts) / 2 + with_visits * own_features @ features.T) + on_starts / 2

    same_seed = (groups[:, None] == groups) & (groups >= 0)
    weights = np.linalg.solve(joint(kernel(x, x, 2.0), alike, features) + same_seed + 0.1 * np.eye(30), y - y.mean())

    def mean(points):
        own = (points - centre) @ np.kron(of_probes, np.eye(2)).T
        return np.mean([joint(kernel(points, x, 2.0), row, own) @ weights for row in alike], 0) + y.mean()

    def tensors(*arrays):
        return [th.tensor(array).float() for array in arrays]

    visits = Visits(*tensors(features, of_probes, centre)) if with_visits else None
    process = EpisodeProcess(*tensors(x, y[:, None]), 2.0, 0.1, *tensors(starts, groups), visits)
    np.testing.assert_allclose(process.mean(*tensors(queries))[:, 0], mean(queries), atol=1e-3)
    differences = np.stack([(mean(queries + step) - mean(queries - step)) / 2e-5 for step in 1e-5 * np.eye(6)], 1)
    np.testing.assert_allclose(process.gradient(*tensors(queries)), differences, atol=1e-3)


@pytest.mark.parametrize("length_scale, noise", [(0.7, 0.01), (3.0, 0.3)])
def test_marginal_likelihood_recovers_the_kernel(length_scale, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, (500, 2))
    y = np.linalg.cholesky(kernel(x, x, length_scale) + noise * np.eye(500)) @ rng.normal(size=500)
    process = most_likely_process(th.tensor(x).float(), th.tensor(y)[:, None])
    assert 0.5 < process.length_scale / length_scale < 2 and 0.25 < process.noise / noise < 4


def test_rescaling_keeps_the_predictions():
    th.manual_seed(0)
    layer, scale, x = th.nn.Linear(3, 1), TargetScale(1), th.randn(5, 3)
    scale.update(th.randn(50, 1).double(), 0.1, layer)
    before = scale.to_values(layer(x))
    scale.update(30 + 10 * th.randn(50, 1).double(), 0.5, layer)
    assert scale.spread > 5
    th.testing.assert_close(scale.to_values(layer(x)), before, atol=1e-4, rtol=0)
