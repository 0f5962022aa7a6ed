"""``sb3-pbvf``: RL Zoo's scripts, with the five algorithms registered."""

import argparse
import importlib.util
import itertools
import re
import runpy
import sys
from collections.abc import Container

SCRIPTS = {
    "train": "rl_zoo3.train",
    "enjoy": "rl_zoo3.enjoy",
    "record_video": "rl_zoo3.record_video",
    "plot_train": "rl_zoo3.plots.plot_train",
    "all_plots": "rl_zoo3.plots.all_plots",
    "plot_from_file": "rl_zoo3.plots.plot_from_file",
}


def _quote(pair: str, is_ours: bool) -> str:
    """The Zoo evaluates each value of -params, so a bare word such as ``baseline:optimal`` needs quotes."""
    key, _, value = pair.partition(":")
    if value.lower() in ("true", "false", "none"):
        return f"{key}:{value.title()}"
    # Left as text, these are read as in a config, where 20.000 is not 20, and `nn` and `episode` are known.
    as_in_config = r"\w+:[\d., ]+|(policy_kwargs|critic_kwargs|train_freq): *([(\[{]|dict\().*"
    if re.fullmatch(r"[A-Za-z][\w.-]*", value) or (is_ours and re.fullmatch(as_in_config, pair)):
        return f"{key}:{value!r}"
    return pair


def quote_params(arguments: list[str], ours: Container[str]) -> list[str]:
    """The arguments of ``train``, with the values of -params in a form that survives the Zoo's evaluation."""
    parser = argparse.ArgumentParser(prog="sb3-pbvf train", usage=argparse.SUPPRESS, add_help=False)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("-params", "--hyperparams", nargs="+", action="append")
    known, others = parser.parse_known_args(arguments)
    if not known.hyperparams:
        return arguments
    is_ours = known.algo in ours
    # The Zoo drops all but the last -params.
    pairs = list(itertools.chain(*known.hyperparams)) if is_ours else known.hyperparams[-1]
    for pair in pairs:
        if not re.match(r"[^:=]+:.", pair):
            parser.error(f"-params takes key:value with no space, such as gamma:0.9, not {pair!r}")
    return ["--algo", known.algo, *others, "-params", *(_quote(pair, is_ours) for pair in pairs)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="sb3-pbvf", description="RL Zoo's scripts, with sb3_pbvf's algorithms.")
    parser.add_argument("script", choices=SCRIPTS, help="followed by that script's own flags; try `train --help`")
    script = parser.parse_args(sys.argv[1:2]).script
    if importlib.util.find_spec("rl_zoo3") is None:
        parser.error('RL Zoo is not installed: in the sb3_pbvf folder, run `pip install ".[zoo]"`')
    from sb3_pbvf.zoo import register
    from sb3_pbvf.zoo.config import ALGORITHMS

    register()
    arguments = quote_params(sys.argv[2:], ALGORITHMS) if script == "train" else sys.argv[2:]
    sys.argv = [f"sb3-pbvf {script}", *arguments]
    if script == "record_video":
        # The one script without a function to call.
        runpy.run_module(SCRIPTS[script], run_name="__main__")
    else:
        getattr(importlib.import_module(SCRIPTS[script]), script)()


if __name__ == "__main__":
    main()
