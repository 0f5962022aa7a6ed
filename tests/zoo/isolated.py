"""Configs and flags as people type them. test_isolated.py runs this file in a process of its own."""

import inspect
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch as th
import yaml
from rl_zoo3 import enjoy
from rl_zoo3.exp_manager import ExperimentManager

from sb3_pbvf import cli
from sb3_pbvf.zoo.config import ALGORITHMS
from sb3_pbvf.zoo.tuning import SPACES

CLEAN = "# Réglages\nPendulum-v1:\n  n_timesteps: 2e4\n  gamma: 0.9\n"


class Intercepted(Exception):
    pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(enjoy, "download_from_hub", Mock(side_effect=Intercepted))
    return enjoy.download_from_hub


def run(command):
    sys.argv = ["sb3-pbvf", *shlex.split(command)]
    cli.main()


@pytest.fixture
def read(monkeypatch):
    """What `train` would pass on, given a config and flags."""

    def stop(manager):
        raise Intercepted(manager.read_hyperparameters()[0])

    def read(content=CLEAN, flags="", name="my.yml", algo="pavf"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(Intercepted) as caught:
            run(f"train --algo {algo} --env Pendulum-v1 -conf {name} {flags}")
        return caught.value.args[0]

    monkeypatch.setattr(ExperimentManager, "setup_experiment", stop)
    return read


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_config_trains_and_is_enjoyed(algo, monkeypatch, capsys):
    Path("my.YML").write_text(
        "Pendulum-v1:\n  n_timesteps: 2e1\n  frame_stack:\n  vec_env_wrapper: None\n"
        "  env_kwargs: {g: 2e0, max_episode_steps: 5}\n"
        "  policy_kwargs:\n    net_arch: [4.0]\n    optimizer_kwargs: {betas: [0.0, 0.99]}\n",
        encoding="utf-16",
    )
    run(f"train --algo {algo} --env Pendulum-v1 -conf my.YML --eval-freq 10 --eval-episodes 1")
    model = ALGORITHMS[algo].load(f"logs/{algo}/Pendulum-v1_1/Pendulum-v1.zip")
    assert repr(list(model.policy.optimizer.defaults["betas"])) == "[0.0, 0.99]" and model.num_timesteps >= 20
    assert "Episode length: 5.00" in capsys.readouterr().out
    run(f"enjoy --algo {algo} --env Pendulum-v1 -f logs --no-render -n 5")
    assert "Episode Length 5\n" in capsys.readouterr().out
    create = Mock(side_effect=Intercepted)
    monkeypatch.setattr("rl_zoo3.utils.create_test_env", create)
    with pytest.raises(Intercepted):
        run(f"record_video --algo {algo} --env Pendulum-v1 -f logs")
    assert create.call_args.kwargs["env_kwargs"]["g"] == 2.0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("my.yml", CLEAN.encode("utf-8-sig")),
        ("my.yml", CLEAN.replace("\n", "\r\n").encode("utf-16")),
        ("my.YAML", CLEAN),
        ("my.yml.txt", CLEAN),
        ("my.yml", CLEAN.replace("Pendulum-v1", "CartPole-v1:\nInvertedPendulum-v5:\ndefault")),
        ("my.yml", "gamma: &g 0.9\nA-v0: &a {n_timesteps: 5, gamma: *g}\nPendulum-v1: {<<: *a, n_timesteps: 20_000}"),
        ("my.PY", "hyperparams = {'default': dict(n_timesteps=2e4, gamma=0.9)}".encode("utf-8-sig")),
    ],
)
def test_files_as_people_save_them(read, name, content):
    assert repr(read(content, name=name)) == "{'policy': 'auto', 'n_timesteps': 20000, 'gamma': 0.9}"


def test_an_empty_entry_means_the_defaults(read):
    assert read("default: {gamma: 0.5}\nPendulum-v1:\n") == {"policy": "auto", "n_timesteps": 100_000}


def test_a_module_config_is_left_as_it_was(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "my.config", Mock(hyperparams={"default": {"gamma": 0.9}}))
    with pytest.raises(Intercepted, match=r"'gamma': 0.9, 'tau': 0.5"):
        run("train --algo pavf --env Pendulum-v1 -conf my.config -params tau:0.5")
    assert sys.modules["my.config"].hyperparams == {"default": {"gamma": 0.9}}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("buffer_size: !!float 1e6", 1_000_000),
        ("batch_size: '64'", 64),
        ("gamma: 1.000", 1.0),
        ("tau: 1e0", 1.0),
        ("relabel_std: None", None),
        ("relabel_std: none", None),
        ("normalize: 'False'", False),
        ("train_freq: [1, episode]", [1, "episode"]),
        ("train_freq: (1e1, 'step')", (10, "step")),
        ("policy_kwargs: {net_arch: {pi: [8.0], qf: [1e1]}}", {"net_arch": {"pi": [8], "qf": [10]}}),
        ("policy_kwargs:\n    net_arch: dict(pi=[8], vf=[4])", {"net_arch": {"pi": [8], "vf": [4]}}),
        ("policy_kwargs: {activation_fn: nn.ReLU}", {"activation_fn": th.nn.ReLU}),
        ("policy_kwargs: {optimizer_kwargs: {betas: [0, 0.9]}}", {"optimizer_kwargs": {"betas": [0.0, 0.9]}}),
        (
            "policy_kwargs: {features_extractor_kwargs: {features_dim: 1e1, gain: 2.0, norm: none}}",
            {"features_extractor_kwargs": {"features_dim": 10, "gain": 2.0, "norm": "none"}},
        ),
        (
            "env_kwargs: {a: 1e-3, b: '1e-3', c: 2.0, d: 2, e: None}",
            {"a": 1e-3, "b": "1e-3", "c": 2.0, "d": 2, "e": None},
        ),
        ("env_kwargs: dict(level='1', window=2.0)", {"level": "1", "window": 2.0}),
        ("env_wrapper: [my.Wrapper: {scale: 1e-2}]", [{"my.Wrapper": {"scale": 0.01}}]),
    ],
)
def test_values_keep_their_meaning_and_type(read, line, value):
    assert repr(read(f"default:\n  {line}")[line.partition(":")[0]]) == repr(value)


def test_schedules_are_saved_as_text():
    Path("my.yml").write_text("default: {n_timesteps: 1, ent_coef: lin_1e-2, policy_kwargs: {activation_fn: nn.ELU}}")
    run("train --algo reinforce --env CartPole-v1 -conf my.yml --eval-freq -1")
    assert ALGORITHMS["reinforce"].load("logs/reinforce/CartPole-v1_1/CartPole-v1.zip").ent_coef(0.5) == 0.005
    saved = yaml.unsafe_load(Path("logs/reinforce/CartPole-v1_1/CartPole-v1/config.yml").read_text())
    assert saved["ent_coef"] == "lin_1e-2" and saved["policy_kwargs"] == {"activation_fn": "nn.ELU"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "my.yml is empty"),
        ("# Later.\n", "my.yml is empty"),
        ("- default", "my.yml has no entries"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        ("CartPole-v1: {}", "no entry for Pendulum-v1, only for CartPole-v1"),
        ("default: {}\npendulum-V1: {}", "'pendulum-V1' is no environment"),
        ("default: {}\nPendulum: {}", "'Pendulum' is no environment"),
        ("Pendulum-v1:\ngamma: 0.9", "`gamma` in my.yml belongs to no environment"),
        ("Pendulum-v1:\n  gamma:0.9", "must hold `key: value` lines"),
        (CLEAN + "  gamma: 0.5", r"`gamma` is given twice\s+in .*, line 5"),
        (CLEAN + CLEAN, "`Pendulum-v1` is given twice"),
        ("default:\n  n_timesteps: 20.000", "If you mean 20000"),
        ("default:\n  buffer_size: 20,000", "If you mean 20000"),
        ("default:\n  train_freq: [1.000, step]", "If you mean 1000"),
        ("default:\n  policy_kwargs: {net_arch: [1,024]}", "024 is octal"),
        ("default: {learning_rte: 0.1}", "Did you mean 'learning_rate'"),
        ("default: {learning_rate: linear_0.1}", "lin_0.01"),
        ("default: {learning_rate: yes}", "`learning_rate` must be a finite number"),
        ("default:\n  learning_rate: 0,001", "must be a number"),
        ("default: {seed: 3}", "--seed"),
        ("default: {n_timesteps: many}", "`n_timesteps` must be"),
        ("default: {frame_stack: 2.5}", "`frame_stack` must be an integer"),
        ("default: {policy: }", "`policy` must be a name"),
        ("default: {policy: MlpPolicy.}", "`policy` must be a name"),
        ("default: {normalize: ture}", "`normalize` must be one of"),
        ("default: {env_kwargs: [g]}", "`env_kwargs` must hold"),
        ("default: {critic_kwargs: dict(activation_fn=ReLU)}", "Cannot read `critic_kwargs"),
        ("default: {policy_kwargs: dict(activation_fn=ReLU)}", "Cannot read `policy_kwargs"),
    ],
)
def test_bad_configs_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_params(read):
    typed = "-params encoding:flat scale_noise:false train_freq:[1,episode] buffer_size:1e4 n_steps:2**3 -n 5 "
    typed += "--hyperparams tau:1.000 'policy_kwargs:dict(activation_fn=nn.ELU)' \"learning_rate:'lin_0.1'\""
    expected = {"policy": "auto", "n_timesteps": 20_000, "gamma": 0.9, "encoding": "flat", "scale_noise": False}
    expected |= {"train_freq": [1, "episode"], "buffer_size": 10_000, "n_steps": 8, "tau": 1.0}
    expected |= {"policy_kwargs": {"activation_fn": th.nn.ELU}, "learning_rate": "lin_0.1"}
    assert repr(read(flags=typed)) == repr(expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-params buffer_size:20.000", "If you mean 20000"),
        ("-params n_timesteps:20,000", "If you mean 20000"),
        ("-params learning_rate:0,001", "must be a number"),
        ("-params gamma=0.9", "key:value"),
        ("-params gamma: 0.9", "key:value"),
        ("--trial-id 1", "needs --storage"),
        ("-conf configs/other", "no config file configs/other"),
    ],
)
def test_bad_flags_name_the_cause(read, capsys, flags, cause):
    with pytest.raises((ValueError, FileNotFoundError, SystemExit)) as caught:
        read(flags=flags)
    assert cause in str(caught.value) + capsys.readouterr().err


@pytest.mark.parametrize("script", ["enjoy", "record_video"])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_no_model(hub, script, algo):
    with pytest.raises(FileNotFoundError, match=f"No such trained {algo} model for Pendulum-v1.*Train one"):
        run(f"{script} --algo {algo} --env Pendulum-v1")
    hub.assert_not_called()


@pytest.mark.parametrize("flag", ["", "--load-best", "--load-checkpoint 7", "--load-last-checkpoint", "--exp-id 3"])
def test_a_missing_model_lists_the_others(hub, flag):
    for name in "Pendulum-v1_1", "Pendulum-v1_2":
        Path("rl-trained-agents/pavf", name).mkdir(parents=True)
    Path("rl-trained-agents/pavf/Pendulum-v1_1/best_model.zip").touch()
    with pytest.raises(FileNotFoundError, match=r"among:\n.*Pendulum-v1_1.best_model.zip$"):
        run(f"enjoy --algo pavf --env Pendulum-v1 {flag}")
    hub.assert_not_called()


def test_stock_algorithms_pass_through(read, hub):
    stock = read("default: {n_timesteps: 20.000, ent_coef: 1e-3}", "-params gamma:0.995 policy:MlpPolicy", algo="ppo")
    assert repr(stock) == "{'n_timesteps': 20.0, 'ent_coef': '1e-3', 'gamma': 0.995, 'policy': 'MlpPolicy'}"
    with pytest.raises(Intercepted):
        run("enjoy --algo ppo --env Pendulum-v1")
    hub.assert_called_once()


def test_search_spaces_contain_the_defaults():
    for name, space in SPACES.items():
        for key, values in space.items():
            default = inspect.signature(ALGORITHMS[name]).parameters[key].default
            assert default in values if isinstance(values, list) else values[0] <= default <= values[1], (name, key)
