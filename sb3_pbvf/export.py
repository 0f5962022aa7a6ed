"""A trained policy as a standalone program, with its normalisation and action scaling."""

import copy
import os
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pbvf.policies import ThetaPolicy


def export_program(model: Any) -> th.export.ExportedProgram:
    """
    The deterministic policy of a model (or a policy itself), through ``torch.export``, on the CPU.

    It maps a batch of any size, with the dtype and shape of ``model.observation_space``, to the actions of ``predict``.
    """
    policy: ThetaPolicy = copy.deepcopy(getattr(model, "policy", model)).cpu().requires_grad_(False)
    space, batch = policy.observation_space, th.export.Dim("batch")

    def example(part: spaces.Space) -> th.Tensor:
        # Two rows, because torch.export would take a dimension of one for a constant.
        return th.as_tensor(np.stack([part.sample(), part.sample()]))

    if isinstance(space, spaces.Dict):
        inputs, shapes = {key: example(part) for key, part in space.items()}, {key: {0: batch} for key in space}
        return th.export.export(policy, (inputs,), dynamic_shapes=(shapes,))
    return th.export.export(policy, (example(space),), dynamic_shapes=({0: batch},))


def export_onnx(model: Any, path: str | os.PathLike) -> None:
    """
    Write ``export_program`` as one ONNX file.

    Its input is ``obs``, or a Dict's keys. Its output is ``action``, or ``action_`` if a key has that name.
    """
    space = model.observation_space
    inputs, output = list(map(str, space.keys())) if isinstance(space, spaces.Dict) else ["obs"], "action"
    while output in inputs:
        output += "_"
    program = th.onnx.export(export_program(model), (), dynamo=True, verbose=False)
    assert program is not None
    graph = program.model.graph
    # Values are joined by their names, so one inside the graph must not share a key's.
    inner = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for number, value in enumerate(inner):
        value.name = f"{'_' * max(map(len, inputs))}{number}"
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, output], strict=True):
        value.name = name
    program.save(path, external_data=False)
