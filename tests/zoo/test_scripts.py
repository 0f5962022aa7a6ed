"""The Zoo's real scripts, from a wheel installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# One interpreter runs many commands, since each would spend seconds on imports.
DRIVER = """
import json, sys
from importlib.metadata import entry_points
import sb3_pbvf
assert sb3_pbvf.__file__.startswith(sys.argv[1]), sb3_pbvf.__file__
(entry,) = entry_points(group="console_scripts", name="sb3-pbvf")
for command in json.loads(sys.argv[2]):
    sys.argv = ["sb3-pbvf", *command.split()]
    entry.load()()
"""


def run(*command, cwd, site=None):
    env = {**os.environ, "PYTHONPATH": str(site or "")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def install(source, site):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
        cwd=site.parent,
    )
    return site


def copy_of_project(folder):
    shutil.copytree(ROOT / "sb3_pbvf", folder / "sb3_pbvf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "-o",
        folder,
        copy_of_project(folder / "source"),
        cwd=folder,
    )
    return install(next(folder.glob("*.whl")), folder / "site")


@pytest.fixture
def zoo(site, tmp_path):
    return lambda *commands: run(sys.executable, "-c", DRIVER, site, json.dumps(commands), cwd=tmp_path, site=site)


def test_installs_from_git_and_trains(tmp_path):
    source = copy_of_project(tmp_path / "source")
    for command in "init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test":
        run("git", *command.split(), cwd=source)
    site = install(f"git+{source.as_uri()}", tmp_path / "site")
    script = "import sb3_pbvf as p; print(p.__file__, p.PSSVF('MlpPolicy', 'CartPole-v1').learn(500)._n_updates > 0)"
    assert run(sys.executable, "-c", script, cwd=tmp_path, site=site).split() == [
        str(site / "sb3_pbvf/__init__.py"),
        "True",
    ]


@pytest.mark.slow
def test_train_continue_enjoy_and_tune(zoo, tmp_path):
    commands, names = [], ["reinforce", "pssvf", "psvf", "pavf", "spavf"]
    for name in names:
        common, saved = f"--algo {name} --env Pendulum-v1 -f logs", f"logs/{name}/Pendulum-v1_{{}}/Pendulum-v1.zip"
        study = f"--storage {name}.log --study-name study"
        commands += [
            f"train {common} -n 2100 --eval-freq 1000 --eval-episodes 1 --save-freq 1000 --save-replay-buffer",
            f"train {common} -n 100 -i {saved.format(1)}",
            f"train {common} -n 100 -i {saved.format(2)} -params learning_rate:lin_0.001",
            f"enjoy {common} --exp-id 1 --no-render -n 200 --load-best",
            f"enjoy {common} --exp-id 1 --no-render -n 200 --load-checkpoint 1000",
            f"enjoy {common} --no-render -n 200",
            f"train {common} -n 2050 -optimize --n-trials 2 --eval-episodes 1 --no-optim-plots {study}",
            f"train {common} -n 100 --trial-id 0 {study}",
        ]
    output = zoo(*commands)
    assert output.count("Episode Reward") == 15 and output.count("Loading replay buffer") == 4
    for name in names:
        assert len(next((tmp_path / "logs" / name).glob("report*.csv")).read_text().splitlines()) == 3
        last = max((tmp_path / "logs" / name).glob("Pendulum-v1_?"))
        assert "learning_rate" in (last / "Pendulum-v1/config.yml").read_text()


@pytest.mark.slow
def test_plots_video_and_stock_algorithms(zoo, tmp_path):
    train = "train --algo pssvf --env CartPole-v1 -f logs -n 3000 --eval-freq 1000 --eval-episodes 2 --seed"
    output = zoo(
        f"{train} 0",
        f"{train} 1 --vec-env subproc",
        "train --algo a2c --env CartPole-v1 -f logs -n 100",
        "train --algo pssvf --env FrozenLake-v1 -f logs -n 300",
        "plot_train -a pssvf -e CartPole-v1 -f logs -w 5",
        "all_plots -a pssvf -e CartPole-v1 -f logs -o results --no-display",
        "plot_from_file -i results.pkl -o figure --format png --skip-timesteps",
        "record_video --algo pssvf --env CartPole-v1 -f logs -n 10 -o videos",
    )
    assert (tmp_path / "logs/a2c/CartPole-v1_1/CartPole-v1.zip").exists() and "PSSVF" in output
    assert next((tmp_path / "videos").glob("*.mp4")).stat().st_size > 1000
    assert (tmp_path / "results.pkl").exists()


def test_a_users_own_script_and_config(site, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sb3_pbvf.zoo\nfrom rl_zoo3.train import train\nfrom rl_zoo3.enjoy import enjoy\nimport sys\n"
        "sb3_pbvf.zoo.register()\nsb3_pbvf.zoo.register()\n"
        "for script, flags in (train, '--algo pssvf -n 100'), (train, '--algo pavf -conf my.yml'), "
        "(enjoy, '--algo pavf --no-render -n 5'):\n"
        "    sys.argv[1:] = f'--env Pendulum-v1 -f logs {flags}'.split()\n    script()\n"
        "model = sb3_pbvf.PAVF.load('logs/pavf/Pendulum-v1_1/Pendulum-v1.zip')\n"
        "print(model.num_timesteps, model.critic_learning_rate(0.5), model.train_freq, model.buffer_size)"
    )
    (tmp_path / "my.yml").write_text(
        "Pendulum-v1:\n  n_timesteps: 2e2\n  learning_rate: 1e-3\n  critic_learning_rate: lin_0.01\n"
        "  buffer_size: 1e4\n  train_freq: [20, step]\n  normalize: true\n  frame_stack: 2\n"
        "  critic_kwargs: dict(activation_fn=nn.Tanh)\n"
    )
    assert run(sys.executable, "train.py", cwd=tmp_path, site=site).splitlines()[-1] == "200 0.005 20 10000"
