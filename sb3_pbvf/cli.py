"""``sb3-pbvf``: RL Zoo's scripts, with the five algorithms registered."""

import argparse
import importlib.util
import re
import runpy
import sys

SCRIPTS = {
    "train": "rl_zoo3.train",
    "enjoy": "rl_zoo3.enjoy",
    "record_video": "rl_zoo3.record_video",
    "plot_train": "rl_zoo3.plots.plot_train",
    "all_plots": "rl_zoo3.plots.all_plots",
    "plot_from_file": "rl_zoo3.plots.plot_from_file",
}


def quote_words(arguments: list[str]) -> list[str]:
    """The Zoo evaluates each value of -params, so a bare word such as ``baseline:optimal`` needs quotes."""
    quoted, in_params = [], False
    for argument in arguments:
        if argument.startswith("-"):
            in_params = argument in ("-params", "--hyperparams")
        elif in_params and (match := re.fullmatch(r"(\w+):([A-Za-z][\w.-]*)", argument)):
            key, word = match.groups()
            argument = f"{key}:{word.title() if word.lower() in ('true', 'false', 'none') else repr(word)}"
        quoted.append(argument)
    return quoted


def main() -> None:
    parser = argparse.ArgumentParser(prog="sb3-pbvf", description="RL Zoo's scripts, with sb3_pbvf's algorithms.")
    parser.add_argument("script", choices=SCRIPTS, help="followed by that script's own flags; try `train --help`")
    script = parser.parse_args(sys.argv[1:2]).script
    if importlib.util.find_spec("rl_zoo3") is None:
        parser.error('RL Zoo is not installed: in the sb3_pbvf folder, run `pip install ".[zoo]"`')
    from sb3_pbvf.zoo import register

    register()
    sys.argv = [f"sb3-pbvf {script}", *quote_words(sys.argv[2:])]
    if script == "record_video":
        # The one script without a function to call.
        runpy.run_module(SCRIPTS[script], run_name="__main__")
    else:
        getattr(importlib.import_module(SCRIPTS[script]), script)()


if __name__ == "__main__":
    main()
