"""Tune a PID controller's gains on an oven, with no scales given."""

import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch import nn

from sb3_pbvf import PSSVF
from sb3_pbvf.envs import Oven


class PID(nn.Module):
    """The oven shows its temperature, the element's surplus power and the error's integral, so this needs no memory."""

    def __init__(self, kp: float = 50, ki: float = 0.2, kd: float = 0) -> None:
        super().__init__()
        self.kp, self.ki, self.kd = (nn.Parameter(torch.tensor(float(gain))) for gain in (kp, ki, kd))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        kelvins, surplus, integral = obs.split(1, dim=1)
        return self.kp * (Oven.KELVIN - kelvins) - self.ki * integral - self.kd * surplus


if __name__ == "__main__":
    model = PSSVF(PID(), Oven(), policy_kwargs={"bounds": {"kp": (0, None), "ki": (0, None)}}, seed=0)
    print("Before:", evaluate_policy(model, Monitor(Oven()))[0])
    model.learn(10_000)
    print("After:", evaluate_policy(model, Monitor(Oven()))[0])
    print({name: round(gain.item(), 2) for name, gain in model.policy.to_module().named_parameters()})
