"""CMA-ES (pycma) on a policy's weights. It shares no code with sb3_pbvf, so that no edit there outdates its results."""

import itertools
from typing import Any

import cma
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv


def _is_box(space: spaces.Space) -> np.ndarray:
    """For each component of a flattened observation, whether it comes from a Box."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_is_box(part) for part in space.values()])
    return np.full(spaces.flatdim(space), isinstance(space, spaces.Box))


class Standardiser:
    """Flattens observations: discrete ones become one-hot, and a Box is standardised by its running statistics."""

    #: In standard deviations, as in VecNormalize.
    LIMIT = 10.0

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.is_box = space, _is_box(space)
        self.count, self.mean, self.squares = 0, np.zeros(len(self.is_box)), np.zeros(len(self.is_box))
        self.shift, self.scale = np.zeros(len(self.is_box)), np.ones(len(self.is_box))

    def flatten(self, obs: Any) -> np.ndarray:
        return np.asarray(spaces.flatten(self.space, obs), float)

    def update(self, flat: np.ndarray) -> None:
        mean, count = flat.mean(0), self.count + len(flat)
        gap = mean - self.mean
        self.squares += ((flat - mean) ** 2).sum(0) + gap**2 * self.count * len(flat) / count
        self.count, self.mean = count, self.mean + gap * len(flat) / count
        std = np.sqrt(self.squares / count)
        varies = self.is_box & (std > 1e-12 * (1 + np.abs(self.mean)))
        self.shift, self.scale = self.mean * self.is_box, 1 / np.where(varies, std, 1)

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((flat - self.shift) * self.scale, -self.LIMIT), self.LIMIT)


def _to_action(space: spaces.Space, outputs: np.ndarray) -> Any:
    if isinstance(space, spaces.Box):
        action = space.low + (np.tanh(outputs).reshape(space.shape) + 1) * (space.high - space.low) / 2
        return (action if space.dtype.kind == "f" else action.round()).astype(space.dtype)
    if isinstance(space, spaces.Discrete):
        return space.start + outputs.argmax()
    assert isinstance(space, spaces.MultiDiscrete)
    return space.start + [part.argmax() for part in np.split(outputs, np.cumsum(space.nvec)[:-1])]


class CMAES:
    """
    As much of an SB3 algorithm as a benchmark run calls. All of a generation's candidates meet the same seeds.

    :param policy: ``"LinearPolicy"``, or else one hidden layer of ``width`` tanh units. The outputs start at zero.
    :param sigma: The first spread of the outputs, where 1 is half the range of a Box action before tanh squashes it.
    :param episodes: How many episodes each candidate is judged on.
    :param popsize: By default, pycma's 4 + 3 ln n for n weights.
    :param alive_bonus_offset: Added to each reward in training.
    """

    #: The first spread of the hidden weights, as a share of their initial size.
    HIDDEN_SIGMA = 0.5
    #: With more weights than this, a full covariance is too slow to learn, and only its diagonal is kept.
    LARGEST_FULL_COVARIANCE = 500

    def __init__(
        self,
        policy: str,
        env: DummyVecEnv,
        sigma: float = 0.2,
        episodes: int = 1,
        popsize: int | None = None,
        width: int = 16,
        alive_bonus_offset: float = 0,
        seed: int | None = None,
        device: str = "cpu",
    ) -> None:
        if isinstance(env.action_space, spaces.Box) and not env.action_space.is_bounded():
            raise ValueError("CMA-ES squashes its actions, and so needs a Box with finite bounds")
        self.env, self.episodes, self.alive_bonus_offset = env, episodes, alive_bonus_offset
        self.standardiser, self.rng = Standardiser(env.observation_space), np.random.default_rng(seed)
        hidden = [] if policy == "LinearPolicy" else [width]
        sizes = [spaces.flatdim(env.observation_space), *hidden, spaces.flatdim(env.action_space)]
        # Each layer's last row is its bias.
        self.shapes = [(n_in + 1, n_out) for n_in, n_out in itertools.pairwise(sizes)]
        self.sigmas = [self.HIDDEN_SIGMA] * len(hidden) + [sigma]
        start = np.concatenate(
            [self.rng.normal(size=shape).ravel() / self.HIDDEN_SIGMA for shape in self.shapes[:-1]]
            + [np.zeros(self.shapes[-1]).ravel()]
        )
        options = {"verbose": -9, "seed": np.nan, "randn": lambda *shape: self.rng.normal(size=shape)}
        options |= {"CMA_diagonal": len(start) > self.LARGEST_FULL_COVARIANCE}
        self.strategy = cma.CMAEvolutionStrategy(start, 1, options | ({"popsize": popsize} if popsize else {}))
        self.num_timesteps = self._n_updates = 0

    def _layers(self, theta: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        parts = np.split(theta, np.cumsum([rows * columns for rows, columns in self.shapes])[:-1])
        matrices = [
            part.reshape(shape) * sigma / shape[0] ** 0.5
            for part, shape, sigma in zip(parts, self.shapes, self.sigmas, strict=True)
        ]
        return [(matrix[:-1], matrix[-1]) for matrix in matrices]

    def _outputs(self, layers: list[tuple[np.ndarray, np.ndarray]], flat: np.ndarray) -> np.ndarray:
        features = self.standardiser(flat)
        for weights, bias in layers[:-1]:
            features = np.tanh(features @ weights + bias)
        return features @ layers[-1][0] + layers[-1][1]

    def _total_return(self, theta: np.ndarray, seeds: list[int], seen: list, callback: BaseCallback) -> float:
        env, space, layers, total = self.env.envs[0], self.env.action_space, self._layers(theta), 0.0
        for seed in seeds:
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                seen.append(self.standardiser.flatten(obs))
                obs, reward, terminated, truncated, _ = env.step(_to_action(space, self._outputs(layers, seen[-1])))
                total, done = total + float(reward) + self.alive_bonus_offset, terminated or truncated
                self.num_timesteps += 1
                callback.on_step()
        return total

    def _run(self, thetas: list[np.ndarray], callback: BaseCallback) -> list[float]:
        # These seeds lie above those of evaluation.
        seeds = self.rng.integers(2**31, 2**32, self.episodes).tolist()
        seen: list[np.ndarray] = []
        returns = [self._total_return(theta, seeds, seen, callback) for theta in thetas]
        self.standardiser.update(np.array(seen))
        return returns

    def learn(self, total_timesteps: int, callback: BaseCallback) -> CMAES:
        callback.init_callback(self)  # type: ignore[arg-type]
        callback.on_training_start({}, {})
        # The first generation needs statistics too.
        self._run([self.strategy.mean], callback)
        while self.num_timesteps < total_timesteps:
            thetas = self.strategy.ask()
            self.strategy.tell(thetas, [-value for value in self._run(thetas, callback)])
            self._n_updates += 1
        return self

    def predict(self, batch: Any, deterministic: bool = True) -> tuple[np.ndarray, None]:
        """The mean policy's actions for a batch of observations."""
        if isinstance(batch, dict):
            batch = [dict(zip(batch, parts, strict=True)) for parts in zip(*batch.values(), strict=True)]
        flat = np.array([self.standardiser.flatten(obs) for obs in batch])
        outputs = self._outputs(self._layers(self.strategy.mean), flat)
        return np.array([_to_action(self.env.action_space, row) for row in outputs]), None

    def set_logger(self, logger: Any) -> None:
        self.logger = logger

    def get_vec_normalize_env(self) -> None:
        return None
