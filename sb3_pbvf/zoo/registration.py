"""Adds the algorithms to the Zoo's tables."""

from collections import OrderedDict
from pathlib import Path
from pprint import pprint
from typing import Any

from rl_zoo3 import ALGOS, enjoy, utils
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_pbvf.zoo.config import ALGORITHMS, clean, known_keys
from sb3_pbvf.zoo.entries import read_entry
from sb3_pbvf.zoo.tuning import SPACES, sampler

_zoo_read_hyperparameters = ExperimentManager.read_hyperparameters
_zoo_get_model_path = utils.get_model_path


def _read_hyperparameters(manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if manager.algo not in ALGORITHMS:
        return _zoo_read_hyperparameters(manager)
    algorithm = ALGORITHMS[manager.algo]
    # Without -conf, the Zoo points into its own package, which has no such file.
    config = Path(manager.config)
    if config.parent.parent.name == "rl_zoo3" and not config.exists():
        manager.config = str(Path(__file__).parent / "hyperparams" / f"{manager.algo}.yml")
    fallback = "atari" if manager._is_atari else "default"
    hyperparams = read_entry(manager.config, manager.env_name.gym_id, fallback, known_keys(algorithm))
    if manager.trial_id is not None:
        if not (manager.storage and manager.study_name):
            raise ValueError("--trial-id needs --storage and --study-name")
        hyperparams |= manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
    hyperparams |= manager.custom_hyperparams or {}
    if manager.env_kwargs:
        hyperparams["env_kwargs"] = manager.env_kwargs
    usable, plain = clean(algorithm, hyperparams)
    if "env_kwargs" in plain:
        # Evaluation and record_video take these from the command line alone, and would play another environment.
        manager.args.env_kwargs = plain["env_kwargs"]
        manager.eval_env_kwargs = manager.eval_env_kwargs or plain["env_kwargs"]
    pprint(plain)
    return usable, OrderedDict(sorted(plain.items()))


def _get_model_path(exp_id: int, folder: str, algo: str, env_name: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return _zoo_get_model_path(exp_id, folder, algo, env_name, *args, **kwargs)
    except (AssertionError, ValueError) as error:
        if algo not in ALGORITHMS:
            raise
        if models := sorted(Path(folder, algo).glob(f"{env_name}_*/*.zip")):
            remedy = "\n".join(["Choose with --exp-id, --load-best or --load-checkpoint among:", *map(str, models)])
        else:
            remedy = "Train one, or name its log folder with -f: `train` writes to `logs` by default."
        # enjoy answers the Zoo's own two errors by downloading from the hub, which has none of these algorithms.
        raise FileNotFoundError(f"No such trained {algo} model for {env_name}. {error}. {remedy}") from None


def register() -> None:
    """Make the five algorithms known to the Zoo's scripts. Call it before them."""
    ALGOS.update(ALGORITHMS)
    for name, space in SPACES.items():
        HYPERPARAMS_SAMPLER[name] = sampler(space)
        # A trial's parameters are already the constructor's arguments.
        HYPERPARAMS_CONVERTER[name] = lambda sampled_params: dict(sampled_params)
    # The Zoo has no hook for a plugin's configs or models. Its own algorithms pass through unchanged.
    ExperimentManager.read_hyperparameters = _read_hyperparameters  # type: ignore[method-assign, assignment]
    utils.get_model_path = enjoy.get_model_path = _get_model_path
