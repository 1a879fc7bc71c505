"""Muon (Jordan et al., 2024) for the hidden convolutions, and AdamW for all other parameters.

`torch.optim.Muon` takes only 2-D parameters, and launches its kernels once for each of them.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that one learning rate serves both (Liu et al., 2025)
MIN_GPU_BUCKET = 128, 1024


class MuonAdamW(torch.optim.AdamW):
    """Parameter groups with `use_muon` set get orthogonalized Nesterov momentum."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["use_muon"]:
                self._update_group(group)
        super().step()

    def _update_group(self, group: dict[str, Any]) -> None:
        parameters, momentum = group["params"], group["betas"][0]
        gradients = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None  # so that AdamW skips it
            if not self.state[parameter]:  # AdamW requires a step count when it loads a state
                self.state[parameter] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(parameter)}
        if (found_inf := getattr(self, "found_inf", None)) is not None:  # float16 has overflowed
            gradients = [gradient.masked_fill(found_inf > 0, 0) for gradient in gradients]
        averages = [self.state[parameter]["exp_avg"] for parameter in parameters]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        updates = list(torch._foreach_lerp(gradients, averages, momentum))
        orthogonalize_updates(updates)
        torch._foreach_add_(updates, parameters, alpha=group["weight_decay"])
        torch._foreach_mul_(updates, group["lr"])
        torch._foreach_sub_(parameters, updates)


def orthogonalize_updates(updates: list[Tensor]) -> None:
    """In place, on channels-last convolution weights. Each ends with an RMS near ADAMW_UPDATE_RMS."""
    buckets = defaultdict(list)
    for update in updates:
        matrix = update.permute(0, 2, 3, 1).view(len(update), -1)
        matrix = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
        shape = tuple(matrix.shape)
        if not matrix.is_cpu:  # zero padding does not change the result, and saves kernel launches
            shape = tuple(-(-side // unit) * unit for side, unit in zip(shape, MIN_GPU_BUCKET, strict=True))
        buckets[shape].append(matrix)
    for shape, matrices in buckets.items():
        padded = matrices[0].new_zeros(len(matrices), *shape)
        views = [
            slot[: len(matrix), : matrix.shape[1]] for slot, matrix in zip(padded, matrices, strict=True)
        ]
        torch._foreach_copy_(views, matrices)
        padded.copy_(_iterate_newton_schulz(padded))
        for matrix, view in zip(matrices, views, strict=True):
            torch.mul(view, ADAMW_UPDATE_RMS * matrix.shape[1] ** 0.5, out=matrix)


def _iterate_newton_schulz(matrices: Tensor) -> Tensor:
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if result.is_cuda and torch.cuda.get_device_capability(result.device)[0] >= 8:
        result = result.bfloat16()
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result
