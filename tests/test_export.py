import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces

from sb3_pbvf import PSSVF, export_onnx, export_program
from tests.contract.test_spaces import ACTIONS, OBSERVATIONS
from tests.tasks import Cue


@pytest.mark.parametrize(
    "observations, actions, policy_kwargs",
    [
        (spaces.Box(1e6, 1e6 + 3, (3,), np.float64), ACTIONS["lopsided"], {}),
        (OBSERVATIONS["dict"], ACTIONS["multi-discrete"], {"stochastic": True}),
        (OBSERVATIONS["discrete"], ACTIONS["float64"], {"distribution": "mixture"}),
        (spaces.Box(0, 255, (1, 36, 36), np.uint8), ACTIONS["discrete"], {}),
        (OBSERVATIONS["dict of all"], ACTIONS["integer"], {}),
    ],
    ids=["box", "dict", "mixture", "image", "integers"],
)
def test_exports_agree_with_predict(observations, actions, policy_kwargs, tmp_path):
    model = PSSVF("auto", Cue(observations, actions), policy_kwargs=policy_kwargs, delta_std=1.0, seed=0).learn(400)
    export_onnx(model, tmp_path / "policy.onnx")
    th.export.save(export_program(model), tmp_path / "policy.pt2")
    session, program = (
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
        th.export.load(tmp_path / "policy.pt2").module(),
    )
    observations.seed(0)
    for n in 1, 9:
        samples = [observations.sample() for _ in range(n)]
        is_dict = isinstance(observations, spaces.Dict)
        named = (
            {key: np.stack([s[key] for s in samples]) for key in observations}
            if is_dict
            else {"obs": np.stack(samples)}
        )
        tensors = {key: th.as_tensor(value) for key, value in named.items()}
        expected = model.predict(named if is_dict else named["obs"], deterministic=True)[0]
        np.testing.assert_allclose(session.run(["action"], named)[0], expected, atol=1e-4)
        np.testing.assert_allclose(program(tensors if is_dict else tensors["obs"]), expected, atol=1e-4)
    assert model.policy.theta.requires_grad


def test_any_key_can_name_an_input(tmp_path):
    keys = ["action", "theta", "cat", "joint/position"]
    space = spaces.Dict({key: spaces.Box(-1, 1, (1,)) for key in keys})
    model = PSSVF("MultiInputPolicy", Cue(space), seed=0).learn(400)
    export_onnx(model, tmp_path / "policy.onnx")
    obs = {key: np.float32([[k / 4]]) for k, key in enumerate(keys)}
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action_"], obs)
    np.testing.assert_allclose(action, model.predict(obs)[0], atol=1e-5)
