import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from pandas import read_csv
from stable_baselines3.common import callbacks
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pbvf import PSSVF, REINFORCE
from tests.tasks import BUDGET, TD, Cue, Investment, OnStep, cues, mean_return, skill, small, theta


def test_learns_and_only_through_its_update(algorithm):
    assert skill(small(algorithm).learn(BUDGET[algorithm])) > 0.85
    assert skill(small(algorithm, learning_rate=0.0).learn(500)) == pytest.approx(0.5)


@pytest.mark.slow
def test_the_defaults_assign_credit_over_time(algorithm):
    """The best return is 4, the untrained one 0, and that of greed -4."""

    def final_return(**kwargs):
        model = algorithm("MlpPolicy", Investment(), seed=0, **kwargs)
        return mean_return(model.learn(2000 if algorithm in TD else 6000), Investment())

    assert final_return() > 3 and final_return(gamma=0) < -2


def test_learns_in_parallel_environments(algorithm):
    kwargs = {"gradient_steps": None} if algorithm in TD else {}
    assert skill(small(algorithm, cues(4), **kwargs).learn(BUDGET[algorithm])) > 0.85


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("length", [1, 7, None])
def test_stops_at_the_budget(algorithm, n_envs, length):
    env = cues(n_envs, env_kwargs={"length": length})
    model = small(algorithm, env).learn(1100 if length is None else 200)
    assert model.num_timesteps == sum(env.get_attr("n_steps"))
    assert 0 <= model.num_timesteps - (1100 if length is None else 200) < n_envs
    before = model.num_timesteps
    assert 0 <= model.learn(50, reset_num_timesteps=False).num_timesteps - before - 50 < n_envs


def test_same_seed_same_weights_whatever_else_draws_numbers(algorithm):
    meddle = OnStep(lambda _: (np.random.rand(), th.rand(1)))
    first, second = small(algorithm, cues(2)).learn(400), small(algorithm, cues(2)).learn(400, meddle)
    assert np.array_equal(theta(first), theta(second))
    assert not np.array_equal(theta(first), theta(small(algorithm, cues(2), seed=1).learn(400)))


def test_leaves_global_state_alone(algorithm):
    model = small(algorithm)
    before = np.random.get_state()[1:3], th.get_rng_state(), th.get_num_threads()
    model.learn(300)
    np.testing.assert_equal(np.random.get_state()[1:3], before[0])
    assert th.equal(th.get_rng_state(), before[1]) and th.get_num_threads() == before[2]


def test_callbacks_come_in_order_with_their_locals(algorithm):
    events = []

    class Recorder(callbacks.BaseCallback):
        def _on_training_start(self):
            events.append("(")

        def _on_rollout_start(self):
            events.append("[")
            self.theta = theta(self.model)

        def _on_step(self):
            assert {"new_obs", "actions", "rewards", "dones", "infos", "env", "total_timesteps"} <= self.locals.keys()
            assert self.locals["self"] is self.model
            assert np.array_equal(theta(self.model), self.theta), "the policy must stay unperturbed"
            events.append(".")
            return True

        def _on_rollout_end(self):
            events.append("]")

        def _on_training_end(self):
            events.append(")")

    small(algorithm, cues(2)).learn(400, Recorder())
    assert events.count(".") == 200
    text = "".join(events).replace(".", "")
    assert text == "(" + "[]" * text.count("[") + ")" and text.count("[") > 1


@pytest.mark.parametrize("stop_at", [1, 40, 43])
@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_stop_request_is_obeyed_and_training_resumes(algorithm, stop_at):
    env = Cue()
    model = small(algorithm, env).learn(1000, OnStep(lambda callback: callback.n_calls < stop_at))
    assert model.num_timesteps == env.n_steps == stop_at
    assert skill(model.learn(BUDGET[algorithm], reset_num_timesteps=False)) > 0.85


def test_stock_callbacks(algorithm, tmp_path):
    evaluation = callbacks.EvalCallback(
        Monitor(Cue()), eval_freq=100, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0
    )
    checkpoints = callbacks.CheckpointCallback(105, tmp_path, save_replay_buffer=True)
    stock = [evaluation, checkpoints, callbacks.StopTrainingOnMaxEpisodes(30), callbacks.LogEveryNTimesteps(70)]
    assert small(algorithm).learn(1000, stock, progress_bar=True).num_timesteps == 300
    assert evaluation.evaluations_timesteps == [100, 200, 300]
    assert algorithm.load(tmp_path / "rl_model_210_steps").num_timesteps == 210
    assert (tmp_path / "rl_model_replay_buffer_210_steps.pkl").exists() == (algorithm in TD)
    assert (tmp_path / "best_model.zip").exists()


def test_logs(algorithm, tmp_path):
    model = small(algorithm)
    model.set_logger(configure(str(tmp_path), ["csv", "log"]))
    model.learn(800, log_interval=20)
    log = read_csv(tmp_path / "progress.csv")
    assert log["time/total_timesteps"].tolist() == [200, 400, 600, 800]
    own = {REINFORCE: ["gradient_variance"], PSSVF: ["predicted_value", "prediction_error", "explained_variance"]}
    for key in "learning_rate", "n_updates", *own.get(algorithm, ["critic_loss"]):
        assert np.isfinite(log[f"train/{key}"].iloc[-1])
    assert log["rollout/ep_len_mean"].iloc[-1] == 10 and log["time/fps"].min() > 0
    model.learn(300, log_interval=None)
    assert len(read_csv(tmp_path / "progress.csv")) == 4


def test_tensorboard(algorithm, tmp_path):
    small(algorithm, tensorboard_log=str(tmp_path)).learn(300)
    events = EventAccumulator(str(tmp_path / f"{algorithm.__name__}_1")).Reload()
    assert events.Scalars("rollout/ep_rew_mean")[-1].step == 300


def test_schedules_see_clamped_progress_and_restart(algorithm):
    seen = {name: [] for name in algorithm.schedules}
    schedules = {name: lambda left, own=own: own.append(left) or 0.01 * left for name, own in seen.items()}
    model = small(algorithm, cues(3), **schedules)
    for _ in range(2):
        seen["learning_rate"].clear()
        model.learn(1000)
        progress = seen["learning_rate"]
        assert progress == sorted(progress, reverse=True) and progress[0] > 0.7 and progress[-1] < 0.3
    assert all(0 <= left <= 1 for own in seen.values() for left in own)


def test_subprocess_environments_match_dummy_ones(algorithm):
    # DummyVecEnv rounds rewards to single precision and SubprocVecEnv does not, and training magnifies the gap.
    rounded = {"wrapper_class": lambda env: TransformReward(env, lambda reward: float(np.float32(reward)))}
    env = cues(2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}, **rounded)
    # Only a DummyVecEnv's resets can be seeded.
    kwargs = {"episodes_per_start": 1} if algorithm is PSSVF else {}
    remote = small(algorithm, env).learn(200)
    env.close()
    np.testing.assert_array_equal(theta(remote), theta(small(algorithm, cues(2, **rounded), **kwargs).learn(200)))


def test_frame_stack_outside_vec_normalize(algorithm):
    rewards = []
    model = small(algorithm, VecFrameStack(VecNormalize(cues(1)), 2))
    model.learn(BUDGET[algorithm], OnStep(lambda c: rewards.append(c.training_env.get_original_reward()[0])))
    assert np.mean(rewards[-200:]) > 0.75


def test_normalised_rewards_do_not_reach_the_algorithm(algorithm):
    wrapped = small(algorithm, VecNormalize(cues(1), norm_obs=False)).learn(400)
    assert np.array_equal(theta(wrapped), theta(small(algorithm, cues(1)).learn(400)))


def test_equal_returns_and_constant_observations_are_ordinary(algorithm):
    env = Cue(gym.spaces.Box(np.float32([0.1, -1]), np.float32([0.1, 1])), reward_scale=0)
    model = small(algorithm, env).learn(600)
    assert np.abs(theta(model)).max() < 10 and model._n_updates > 0
    assert model.policy.normalizer.scale[0] == 1


@pytest.mark.slow_with("PSVF", "StochasticPAVF")
def test_one_step_episodes_are_learned(algorithm):
    assert skill(small(algorithm, Cue(length=1)).learn(1000)) > 0.85
