"""The package is laid out as docs/architecture.md says, and explains itself."""

import ast
import graphlib
import inspect
from pathlib import Path

import sb3_pbvf
from tests.tasks import Cue

ROOT = Path(sb3_pbvf.__file__).parent
LEVELS = ["policies", "critics common", "parameter_based", "td", "reinforce pssvf psvf pavf"]


def imports():
    """Of each module, wherever in it they stand."""
    found = {}
    for path in ROOT.rglob("*.py"):
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
        nodes = ast.walk(ast.parse(path.read_bytes()))
        found[name] = {n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("sb3_pbvf.")}
    return found


def test_imports_go_one_way():
    graph, level = imports(), {name: k for k, names in enumerate(LEVELS) for name in names.split()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 50
    for module, imported in graph.items():
        own = [*module.split("."), ""][1]
        for other in {name.split(".")[1] for name in imported} - {own}:
            assert own not in level or level.get(other, -1) < level[own], (module, other)


def test_collectors_read_no_private_member_of_a_model():
    for path in ROOT / "common/collector.py", ROOT / "pssvf/workers.py":
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Attribute)]
        assert {ast.unparse(node.value) for node in nodes if node.attr.startswith("_")} <= {"self", "dict"}


def test_help_explains_every_argument(algorithm):
    for cls in algorithm, sb3_pbvf.MlpPolicy.__base__:
        names = inspect.signature(cls).parameters.keys() - {"_init_setup_model"}
        missing = {name for name in names if f":param {name}:" not in cls.__doc__}
        assert missing <= {"observation_space", "action_space", "lr_schedule"}


def test_a_printed_policy_shows_its_layers():
    text = " ".join(str(sb3_pbvf.PAVF("MlpPolicy", Cue(), policy_kwargs={"net_arch": [5]}).policy).split())
    assert "16 parameters (layers): Linear(in_features=1, out_features=5) ReLU() Linear(in_features=5," in text
