"""Control in raw physical units, with actuators far stronger than the job needs."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class LinearQuadratic(gym.Env):
    """
    x′ = A x + B a + noise, with reward −xᵀQx − aᵀRa, for 50 steps. The observation is x plus the set point.

    :param start_std: The standard deviation of each component of the first state.
    :param noise_std: The same, of the noise.
    :param bound: Actions lie within ±bound.
    :param limit: The state is clipped to ±limit, so that an unstable policy has a finite return.
    """

    HORIZON = 50

    def __init__(
        self,
        A: Any,
        B: Any,
        Q: Any,
        R: Any,
        start_std: Any,
        noise_std: Any,
        bound: float,
        limit: Any,
        set_point: Any = 0,
    ) -> None:
        self.A, self.B, self.Q, self.R = (np.array(matrix, float) for matrix in (A, B, Q, R))
        self.start_std, self.noise_std, self.limit, self.set_point = (
            np.full(len(self.A), vector, float) for vector in (start_std, noise_std, limit, set_point)
        )
        self.bound = bound
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.A),), np.float64)
        self.action_space = spaces.Box(-bound, bound, (len(self.R),), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.time = self.start_std * self.np_random.normal(size=len(self.A)), 0
        return self.state + self.set_point, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        action = np.minimum(np.maximum(action, -self.bound), self.bound)
        reward = -float(self.state @ self.Q @ self.state + action @ self.R @ action)
        state = self.A @ self.state + self.B @ action + self.noise_std * self.np_random.normal(size=len(self.A))
        self.state, self.time = np.minimum(np.maximum(state, -self.limit), self.limit), self.time + 1
        return self.state + self.set_point, reward, False, self.time >= self.HORIZON, {}


class Plant(LinearQuadratic):
    """A stable, noisy plant of 6 states and 2 inputs. Good actions are about 1 in size, whatever ``bound`` allows."""

    def __init__(self, bound: float = 3) -> None:
        rng = np.random.default_rng(3)
        A = rng.normal(size=(6, 6))
        A, B = 0.98 * A / np.abs(np.linalg.eigvals(A)).max(), 0.3 * rng.normal(size=(6, 2))
        super().__init__(A, B, np.eye(6), np.eye(2), start_std=1, noise_std=0.1, bound=bound, limit=50)


class Cruise(LinearQuadratic):
    """Hold a car at 25 m/s. It observes the speed and the road's grade, and acts in newtons, of which it needs 300."""

    def __init__(self, bound: float = 30_000) -> None:
        seconds, kilograms, drag, gravity = 0.5, 1500, 30, 9.81
        super().__init__(
            A=[[1 - seconds * drag / kilograms, -seconds * gravity], [0, 0.95]],
            B=[[seconds / kilograms], [0]],
            Q=[[1, 0], [0, 0]],
            R=[[1e-6]],
            start_std=[0.5, 0.015],
            noise_std=[0.02, 0.005],
            bound=bound,
            limit=[25, 1],
            set_point=[25, 0],
        )


class Stage(LinearQuadratic):
    """Still a ringing stage on a spring. It observes metres and m/s, and acts in newtons, of which it needs 0.02."""

    def __init__(self, bound: float = 20) -> None:
        seconds, kilograms, stiffness, damping = 0.02, 0.1, 10, 0.02
        # Semi-implicit Euler: the new velocity moves the position.
        velocity = np.array([-seconds * stiffness / kilograms, 1 - seconds * damping / kilograms])
        push = seconds / kilograms
        super().__init__(
            A=[np.array([1, 0]) + seconds * velocity, velocity],
            B=[[seconds * push], [push]],
            Q=[[1e6, 0], [0, 0]],
            R=[[2500]],
            start_std=[0.002, 0.02],
            noise_std=[0, 0.001],
            bound=bound,
            limit=[0.05, 1],
        )


class Oven(gym.Env):
    """
    Hold 350 K against a leak that it cannot see, for 100 steps of 10 seconds.

    It observes kelvins, the element's surplus watts and the error's integral, and acts in watts.
    """

    HORIZON, KELVIN, WATTS = 100, 350, 2000

    def __init__(self) -> None:
        low, high = np.array([[250, -1e4, -1e6], [450, 1e4, 1e6]], np.float32)
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Box(-self.WATTS, self.WATTS, (1,), np.float32)

    def _observe(self) -> np.ndarray:
        return np.array([self.KELVIN + self.error, self.surplus, self.integral], np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.error, self.leak = self.np_random.normal(0, 0.5), self.np_random.normal(0, 30)
        self.surplus, self.integral, self.time = 0.0, 0.0, 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        watts = min(max(float(action[0]), -self.WATTS), self.WATTS)
        self.surplus += (watts - self.surplus) / 3
        # The walls lose 20 W/K, and the oven holds 5,000 J/K.
        self.error += 10 * (self.surplus + self.leak + self.np_random.normal(0, 20) - 20 * self.error) / 5000
        self.integral, self.time = self.integral + 10 * self.error, self.time + 1
        return self._observe(), -(self.error**2 + 1e-5 * watts**2), False, self.time >= self.HORIZON, {}
