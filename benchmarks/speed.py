"""Whole calls, timed beside the peers and the bare VecEnv in one run, on one thread."""

import gc
import io
import statistics
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from sb3_contrib import ARS
from stable_baselines3 import A2C, DDPG, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.tables import table, write_page
from benchmarks.trial import evaluate, make_env, use_one_thread
from sb3_pbvf import PAVF, PSSVF, PSVF, REINFORCE, EpisodeWorkers, StochasticPAVF
from sb3_pbvf.processes import process_pool

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Pendulum-v1"]
MUJOCO = ["Swimmer-v5", "Hopper-v5", "HalfCheetah-v5"]


class ActionLog(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.actions: list[np.ndarray] = []

    def _on_step(self) -> bool:
        self.actions.append(self.locals["actions"])
        return True


def seconds(call: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rate(
    algorithm: Any, policy: str, env_id: str, steps: float, n_envs: int = 1, callback: Any = None, **kwargs: Any
) -> float:
    """Steps per second of a fresh model's ``learn``, counting the steps by which it overshoots."""
    model = algorithm(policy, make_env(env_id, n_envs, 0), seed=0, device="cpu", **kwargs)
    elapsed = seconds(lambda: model.learn(int(steps), callback))
    return model.num_timesteps / elapsed


def bare_rate(env_id: str, actions: list[np.ndarray]) -> float:
    """Replaying a run's actions from its seed gives the environment exactly that run's work, resets included."""
    env = make_env(env_id, len(actions[0]), 0)
    env.reset()

    def replay() -> None:
        for action in actions:
            env.step(action)

    return len(actions) * env.num_envs / seconds(replay)


def pssvf(scale: float) -> str:
    rows = []
    for env_id in CLASSIC + MUJOCO:
        ars = rate(ARS, "LinearPolicy", env_id, 16_000 * scale)
        cases: list[tuple[int, list[int]]] = [(1, [])]
        cases += [(16, [])] * (env_id == "CartPole-v1")
        cases += [(1, [64, 64]), (1, [256, 256])] * (env_id in ("CartPole-v1", "HalfCheetah-v5"))
        for n_envs, net_arch in cases:
            run = partial(
                rate, PSSVF, "MlpPolicy", env_id, 100_000 * scale, n_envs, policy_kwargs={"net_arch": net_arch}
            )
            # The same seeded run twice: timed without a callback, as ARS is, and then to note its actions.
            ours, _ = run(), run(callback=(log := ActionLog()))
            bare, policy = bare_rate(env_id, log.actions), "x".join(map(str, net_arch)) or "linear"
            rows.append([env_id, n_envs, policy, ours, ars, bare, ours / ars, f"{ours / bare:.0%}"])
    header = ["Environment", "Copies", "Policy", "PSSVF", "ARS (linear, 1 copy)", "Bare VecEnv", "x ARS", "Of bare"]
    return "Steps per second, with defaults. The bare VecEnv replays PSSVF's actions.\n\n" + table(header, rows)


def td(scale: float) -> str:
    rows = []
    for env_id, n_actions in ("Pendulum-v1", 1), ("HalfCheetah-v5", 6):
        noise = NormalActionNoise(np.zeros(n_actions), np.full(n_actions, 0.1))
        ddpg = rate(DDPG, "MlpPolicy", env_id, 1000 * scale, learning_starts=0, action_noise=noise)
        sac = rate(SAC, "MlpPolicy", env_id, 1000 * scale, learning_starts=0)
        for algorithm in PAVF, PSVF, StochasticPAVF:
            ours = rate(algorithm, "MlpPolicy", env_id, 8000 * scale, learning_starts=0)
            rows.append([env_id, algorithm.__name__, ours, ddpg, sac, ours / ddpg, ours / sac])
    header = ["Environment", "Algorithm", "Steps per second", "DDPG", "SAC", "x DDPG", "x SAC"]
    return "Defaults, and the Zoo's network and noise for DDPG. All train from the first step.\n\n" + table(
        header, rows
    )


def reinforce(scale: float) -> str:
    rows = []
    for env_id in "CartPole-v1", "Acrobot-v1", "InvertedPendulum-v5":
        ppo, a2c = (rate(peer, "MlpPolicy", env_id, 6000 * scale) for peer in (PPO, A2C))
        for baseline in "mean", "optimal", "value":
            ours = rate(REINFORCE, "MlpPolicy", env_id, 50_000 * scale, baseline=baseline)
            rows.append([env_id, baseline, ours, ppo, a2c, ours / ppo, ours / a2c])
    header = ["Environment", "Baseline", "REINFORCE", "PPO", "A2C", "x PPO", "x A2C"]
    return "Steps per second, with defaults: one environment, 64x64 networks.\n\n" + table(header, rows)


def _resident_mb() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def _pssvf_growth(policy: str, scale: float) -> list[list[Any]]:
    use_one_thread()
    model, rows = PSSVF(policy, "Pendulum-v1", seed=0).learn(1000), []
    start, train, times = _resident_mb(), model.train, []

    def timed_train() -> None:
        begun = time.perf_counter()
        train()
        times.append(time.perf_counter() - begun)

    for steps in 100_000, 300_000, 1_000_000:
        model.train = timed_train  # type: ignore[method-assign]
        model.learn(max(int(steps * scale) - model.num_timesteps, 1000), reset_num_timesteps=False)
        del model.train
        grown = _resident_mb() - start
        model.save(file := io.BytesIO())
        rows.append([policy, model.num_timesteps, 1000 * statistics.median(times[-100:]), grown, file.tell() / 1e6])
    return rows


def _buffer_growth(scale: float) -> list[float]:
    use_one_thread()
    model = PAVF("MlpPolicy", "HalfCheetah-v5", gradient_steps=0, seed=0)
    start = _resident_mb()
    model.learn(int(1_000_000 * scale))
    return [model.replay_buffer.size(), _resident_mb() - start]


def growth(scale: float) -> str:
    def alone(function: Callable, *args: Any) -> Any:
        # In a fresh process, where no earlier run has left freed memory to reuse.
        with process_pool(1) as pool:
            return pool.submit(function, *args).result()

    rows = alone(_pssvf_growth, "LinearPolicy", scale) + alone(_pssvf_growth, "MlpPolicy", scale)
    return "\n\n".join(
        [
            "PSSVF on Pendulum-v1. An update's time is the median of the last 100.",
            table(["Policy", "Steps", "ms per update", "Resident memory gained, MB", "Checkpoint, MB"], rows),
            "PAVF's replay buffer on HalfCheetah-v5, with a 64x64 policy.",
            table(["Transitions", "Resident memory gained, MB"], [alone(_buffer_growth, scale)]),
        ]
    )


def _microseconds(call: Callable[[], Any]) -> float:
    return 1000 * min(seconds(lambda: [call() for _ in range(1000)]) for _ in range(3))


def calls(scale: float) -> str:
    predictions = []
    for env_id in "CartPole-v1", "HalfCheetah-v5":
        obs = gym.make(env_id).reset(seed=0)[0]
        for net_arch in [], [64, 64], [256, 256]:
            models = [
                cls("MlpPolicy", env_id, policy_kwargs={"net_arch": net_arch}, device="cpu") for cls in (REINFORCE, PPO)
            ]
            ours, theirs = (_microseconds(partial(model.predict, obs, deterministic=True)) for model in models)
            predictions.append([env_id, "x".join(map(str, net_arch)) or "linear", ours, theirs, theirs / ours])
    rows, rng = [], np.random.default_rng(0)
    cases: list[tuple[Any, str, int]] = [(PSSVF, "LinearPolicy", 20_000), (PSSVF, "LinearPolicy", 200_000)]
    cases += [
        (PSSVF, "MlpPolicy", 20_000),
        (PSSVF, "MlpPolicy", 200_000),
        (PAVF, "MlpPolicy", 3000),
        (PAVF, "MlpPolicy", 20_000),
    ]
    for algorithm, policy, steps in cases:
        idle = {"gradient_steps": 1} if algorithm is PAVF else {}
        model = algorithm(policy, "Pendulum-v1", seed=0, **idle).learn(max(int(steps * scale), 2100))
        thetas = model.policy.parameters_to_vector() + 0.1 * rng.standard_normal((1000, model.policy.network.size))
        timed = [partial(model.estimate_value, thetas[:n]) for n in (1, 100, 1000)] + [
            model.zero_shot,
            model.learn_offline,
        ]
        rows.append([algorithm.__name__, policy, model.num_timesteps, *map(seconds, timed)])
    header = ["Algorithm", "Policy", "Steps", "First estimate", "100 more", "1,000 more", "Zero-shot", "Offline"]
    return "\n\n".join(
        [
            "Microseconds for a deterministic `predict` on one observation, beside PPO's policy of the same size.",
            table(["Environment", "Policy", "sb3_pbvf", "SB3", "x SB3"], predictions),
            "Seconds for `estimate_value`, `zero_shot` and `learn_offline`, on Pendulum-v1. PSSVF's first estimate "
            "includes fitting its critic of the whole history.",
            table(header, rows),
        ]
    )


class Sleeping(gym.Wrapper):
    """Stands for a slow simulator that leaves this machine's cores free."""

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


def make_sleeping() -> gym.Env:
    return Sleeping(gym.make("Pendulum-v1", max_episode_steps=20))


def _worker_rate(make: Callable[[], gym.Env], n_workers: int, steps: float, **kwargs: Any) -> float:
    model = PSSVF("LinearPolicy", make(), seed=0, **kwargs)
    if n_workers == 1:
        return int(steps) / seconds(lambda: model.learn(int(steps)))
    with EpisodeWorkers(make, n_workers) as pool:
        # Until every process has started and made its environment.
        warming = PSSVF("LinearPolicy", make(), seed=0)
        warming.set_workers(pool)
        while len({future.result() for future in [pool.executor.submit(_pid) for _ in range(n_workers)]}) < n_workers:
            pass
        warming.learn(100 * n_workers)
        model.set_workers(pool)
        return int(steps) / seconds(lambda: model.learn(int(steps)))


def _pid() -> int:
    time.sleep(0.2)
    return psutil.Process().pid


def workers(scale: float) -> str:
    rows = []
    hopper: Callable[[int], float] = partial(
        _worker_rate, partial(gym.make, "Hopper-v5"), steps=150_000 * scale, alive_bonus_offset=-1
    )
    for name, measure, counts in [
        ("Hopper-v5", hopper, (1, 2)),
        ("Sleeps 10 ms a step", lambda n: _worker_rate(make_sleeping, n, 600 * n * scale), (1, 4, 16)),
    ]:
        rates = [measure(n) for n in counts]
        rows += [
            [name, n, own, own / rates[0], f"{own / rates[0] / n:.0%}"] for n, own in zip(counts, rates, strict=True)
        ]
    header = ["Environment", "Workers", "Steps per second", "Speed-up", "Of linear"]
    return "PSSVF with a linear policy. One worker is plain `learn`; starting the workers is not timed.\n\n" + table(
        header, rows
    )


def simulators(scale: float) -> str:
    ars, rows = rate(ARS, "LinearPolicy", "CartPole-v1", 16_000 * scale), []
    for n_envs in 128, 1024:
        models = [PSSVF("LinearPolicy", gym.make_vec("CartPole-v1", n_envs), seed=0) for _ in range(2)]  # type: ignore[arg-type]
        steps = int(2_000_000 * scale)
        ours = steps / seconds(partial(models[0].learn, steps))
        models[1].learn(steps, log := ActionLog())
        (env := gym.make_vec("CartPole-v1", n_envs)).reset(seed=0)
        bare = steps / seconds(partial(deque, map(env.step, log.actions), maxlen=0))
        final = evaluate(models[0], gym.make("CartPole-v1"), 0, 10)
        rows.append([n_envs, steps, ours, ars, bare, ours / ars, f"{ours / bare:.0%}", final])
    header = ["Copies", "Steps", "PSSVF", "ARS (1 copy)", "Bare", "x ARS", "Of bare", "Final return"]
    text = "Steps per second of linear policies on Gymnasium's native vector CartPole, which also replays the actions."
    return f"{text}\n\n" + table(header, rows)


def write_speed(group: str, scale: float, folder: Path) -> None:
    use_one_thread()
    # Imports that the first model of a process pays for.
    PSSVF("MlpPolicy", "CartPole-v1").learn(500)
    command = f"python -m benchmarks speed {group}" + f" --scale {scale}" * (scale != 1)
    groups: dict[str, Any] = {
        function.__name__: function for function in (pssvf, td, reinforce, growth, calls, workers, simulators)
    }
    write_page(folder / f"{group}.md", command, groups[group](scale))
