import subprocess
import sys

from sb3_pbvf.cli import quote_words

# Importing the Zoo replaces Gymnasium's TimeLimit for the whole process, so these checks get their own.
CHECKS = """
import inspect, pytest, torch, yaml
from sb3_pbvf import PAVF, REINFORCE
from sb3_pbvf.zoo.config import clean
from sb3_pbvf.zoo.registration import ALGORITHMS
from sb3_pbvf.zoo.tuning import SPACES

text = "{baseline: None, ent_coef: lin_1e-2, n_episodes: 8.0, "
text += "policy_kwargs: {activation_fn: nn.ReLU, optimizer_kwargs: {eps: 1e-5}}}"
usable, plain = clean(REINFORCE, yaml.safe_load(text))
assert usable["baseline"] is None and usable["ent_coef"](0.5) == 0.005 and repr(usable["n_episodes"]) == "8"
assert usable["policy_kwargs"] == {"activation_fn": torch.nn.ReLU, "optimizer_kwargs": {"eps": 1e-5}}
assert yaml.safe_load(yaml.safe_dump(plain)) == plain

for text, cause in [
    ("learning_rte: 0.1", "Did you mean 'learning_rate'"),
    ("learning_rate: linear_0.1", "lin_0.01"),
    ("learning_rate: 0,001", "must be a number"),
    ("seed: 3", "--seed"),
    ("n_timesteps: many", "n_timesteps"),
    ("critic_kwargs: dict(activation_fn=ReLU)", "critic_kwargs"),
]:
    with pytest.raises(ValueError, match=cause):
        clean(PAVF, yaml.safe_load(text))

for name, space in SPACES.items():
    for key, values in space.items():
        default = inspect.signature(ALGORITHMS[name]).parameters[key].default
        assert default in values if isinstance(values, list) else values[0] <= default <= values[1], (name, key)
print("checked")
"""


def test_configs_as_people_type_them():
    done = subprocess.run([sys.executable, "-c", CHECKS], capture_output=True, text=True)
    assert done.stdout.endswith("checked\n"), done.stderr


def test_bare_words_in_params_are_quoted():
    typed = "--env a:b -params baseline:optimal gamma:0.9 mirrored:false policy_kwargs:dict(a=1) -n 5"
    assert quote_words(typed.split()) == typed.replace("optimal", "'optimal'").replace("false", "False").split()
