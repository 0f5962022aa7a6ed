"""The optimizer of the temporal-difference critics."""

from typing import Any

import torch as th

# Gradients' moments are sampled, and their eigenvectors renewed, every so many steps: the moments drift slowly
# once the first steps are past, and a renewal costs several steps.
_SAMPLING_INTERVAL, _RENEWAL_INTERVAL, _EARLY_RENEWALS = 5, 100, (10, 30)
# The moments then span one renewal interval.
_SAMPLE_WEIGHT = 0.05
#: Eigenvectors cost the cube of a matrix's side.
LONGEST_SIDE = 512


class Soap(th.optim.AdamW):
    """
    AdamW that steps the matrices of groups marked ``rotate`` in the eigenbases of their gradients' second moments.

    This is SOAP (Vyas et al., arXiv 2409.11321). A critic's features are strongly correlated, and Adam, which scales
    each weight alone, learns slowly along all but their main directions.
    """

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        rotated = [(weight, group) for group in self.param_groups if group.get("rotate") for weight in group["params"]]
        pending = []
        with th.no_grad():
            for weight, group in rotated:
                # The first step is plain, because it is AdamW that makes the state.
                if state := self.state[weight]:
                    left, right = self._bases(state, weight.grad)
                    weight.grad = left.T @ weight.grad @ right
                    pending.append((weight, weight.clone(), left, right, 1 - group["lr"] * group["weight_decay"]))
                    # From zero, AdamW leaves just its step in the weight.
                    weight.zero_()
            super().step()
            for weight, before, left, right, kept in pending:
                th.addmm(before, left @ weight, right.T, beta=kept, out=weight)

    def _bases(self, state: dict[str, Any], gradient: th.Tensor) -> list[th.Tensor]:
        if "bases" not in state:
            # What the plain step left would mix the strong directions' variance into the weak ones.
            for name in "step", "exp_avg", "exp_avg_sq":
                state[name].zero_()
            state["bases"] = [th.eye(side, device=gradient.device) for side in gradient.shape]
            state["moments"] = [th.zeros_like(basis) for basis in state["bases"]]
        step = int(state["step"])
        if step % _SAMPLING_INTERVAL == 0:
            for moment, side in zip(state["moments"], (gradient, gradient.T), strict=True):
                moment.addmm_(side, side.T, beta=1 - _SAMPLE_WEIGHT, alpha=_SAMPLE_WEIGHT)
        if step in _EARLY_RENEWALS or step % _RENEWAL_INTERVAL == 0:
            # A divergence is for the caller to report, and not for the solver.
            new = [th.linalg.eigh(moment.nan_to_num(0, 0, 0).double())[1].float() for moment in state["moments"]]
            left, right = (own.T @ old for own, old in zip(new, state["bases"], strict=True))
            # The variances stay as they are: the eigenvalues' order keeps each with its direction.
            state["exp_avg"].copy_(left @ state["exp_avg"] @ right.T)
            state["bases"] = new
        return state["bases"]
