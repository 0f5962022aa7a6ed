"""The shape that the decision tasks share."""

from typing import Any

import gymnasium as gym


class Rounds(gym.Env):
    """An episode of ``ROUNDS`` independent decisions: ``draw`` shows a situation, and ``pay`` rewards the action."""

    ROUNDS = 10

    def draw(self) -> Any:
        raise NotImplementedError

    def pay(self, action: Any) -> float:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward, self.time = float(self.pay(action)), self.time + 1
        return self.draw(), reward, self.time >= self.ROUNDS, False, {}
