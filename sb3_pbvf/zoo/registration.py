"""Adds the algorithms to the Zoo's tables."""

from pathlib import Path
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_pbvf import PAVF, PSSVF, PSVF, REINFORCE, StochasticPAVF
from sb3_pbvf.zoo.config import clean
from sb3_pbvf.zoo.tuning import SPACES, sampler

ALGORITHMS: dict[str, Any] = {
    "reinforce": REINFORCE,
    "pssvf": PSSVF,
    "psvf": PSVF,
    "pavf": PAVF,
    "spavf": StochasticPAVF,
}

_zoo_read_hyperparameters = ExperimentManager.read_hyperparameters


def _read_hyperparameters(manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if manager.algo not in ALGORITHMS:
        return _zoo_read_hyperparameters(manager)
    # Without -conf, the Zoo points into its own package, which has no such file.
    config = Path(manager.config)
    if config.parent.parent.name == "rl_zoo3" and not config.exists():
        manager.config = str(Path(__file__).parent / "hyperparams" / f"{manager.algo}.yml")
    if manager.storage and manager.study_name and manager.trial_id == 0:
        # The Zoo takes trial 0 for no trial.
        trial = manager.load_trial(manager.storage, manager.study_name, 0)
        manager.custom_hyperparams = {**trial, **(manager.custom_hyperparams or {})}
    hyperparams, saved = _zoo_read_hyperparameters(manager)
    hyperparams, plain = clean(ALGORITHMS[manager.algo], hyperparams)
    saved.update(plain)
    return hyperparams, saved


def register() -> None:
    """Make the five algorithms known to the Zoo's scripts. Call it before them."""
    ALGOS.update(ALGORITHMS)
    for name, space in SPACES.items():
        HYPERPARAMS_SAMPLER[name] = sampler(space)
        # A trial's parameters are already the constructor's arguments.
        HYPERPARAMS_CONVERTER[name] = lambda sampled_params: dict(sampled_params)
    # The Zoo has no hook for a plugin's hyperparameter files. Its own algorithms pass through unchanged.
    ExperimentManager.read_hyperparameters = _read_hyperparameters  # type: ignore[method-assign, assignment]
