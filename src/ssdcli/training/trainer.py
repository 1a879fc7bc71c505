"""A model with its optimizer: one update from one batch."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ssdcli.config.schema import TrainConfig
from ssdcli.core.kinds import Precision
from ssdcli.models.cuda_graph import GraphedFunction
from ssdcli.models.device import autocast, place
from ssdcli.models.protocol import Batch, LossTerm, Model
from ssdcli.models.slow_layers import replace_slow_layers
from ssdcli.training.distributed import World
from ssdcli.training.optimiser import WeightAverage, build_optimiser, freeze, rate_factor
from ssdcli.training.reuse import KeptMaps

OptimizerFactory = Callable[[Model, TrainConfig], torch.optim.Optimizer]


class Trainer:
    """On CUDA a step is two graphs, with the all-reduce of several processes between them.

    The first goes from the batch source's inputs to one flat gradient. The second updates the weights.
    """

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        world: World,
        create_batch: Callable[..., Batch] = Batch,
        create_optimizer: OptimizerFactory = build_optimiser,
    ) -> None:
        """`config` is a plan's. `create_optimizer` is called once the model is placed and frozen."""
        self.model, self.config, self.world, self.device = model, config, world, world.device
        place(model, self.device)
        world.broadcast(list(model.state_dict().values()))
        self.frozen_norms = freeze(model, config)
        # What gets validated and saved.
        self.averaged = copy.deepcopy(model).eval() if config.average else model
        self.uses = 1  # of each input
        if self.device.type == "cpu":
            self._speed_up_on_cpu()
        self.average = WeightAverage(self.averaged, model, config.average) if config.average else None
        self.optimiser = create_optimizer(model, config)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        is_float16 = config.precision == Precision.FLOAT16
        self.scaler = torch.amp.GradScaler(self.device.type, 2.0**16 / config.batch_size, enabled=is_float16)
        self.loss_names: list[str] = []
        self.create_batch, self.compute_loss_terms = create_batch, model.loss_terms
        if config.compile:
            self.create_batch = torch.compile(create_batch, dynamic=False)
            self.compute_loss_terms = torch.compile(model.loss_terms, dynamic=False)
        self.compute_gradient = GraphedFunction(self._compute_gradient, self.device)
        self.apply_gradient = GraphedFunction(self._apply_gradient, self.device)
        self._enter_training()

    def step(self, step: int, inputs: Sequence[Tensor], steps: int | None = None) -> dict[str, Tensor]:
        """Returns each term's loss, still on the device; NaN if the update cannot be trusted.

        `steps` overrules the plan. With a one-stage model, nothing here waits for a GPU.
        """
        # A resumed run draws the same numbers.
        torch.manual_seed(hash((self.config.seed, step, self.world.rank)))
        if not self.model.training:  # validation may have used it
            self._enter_training()
        lr_factor = rate_factor(self.config, step, steps or self.config.steps)
        ema_weight = self.average.compute_weight(step) if self.average else 0
        schedule = torch.tensor([lr_factor, ema_weight], device="cpu")
        gradient, loss_sums = map(self.world.sum, self.compute_gradient(*inputs))
        (losses,) = self.apply_gradient(gradient, loss_sums, schedule)
        return dict(zip(self.loss_names, losses, strict=True))

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        """Must precede the first step: it replaces the optimizer's tensors, which a graph refers to."""
        for name, part in self._parts().items():
            if state[name]:
                part.load_state_dict(state[name])

    def _speed_up_on_cpu(self) -> None:
        replace_slow_layers(self.model, self.config.precision)
        if self.config.reuse > 1 and self.model.frozen_backbone():
            self.uses = self.config.reuse
            for backbone in filter(None, {self.model.frozen_backbone(), self.averaged.frozen_backbone()}):
                backbone.forward = KeptMaps(backbone.forward, self.uses)

    def _compute_gradient(self, *inputs: Tensor) -> list[Tensor]:
        """Returns the flat gradient and the (terms, 2) totals and normalizers, summed over micro-batches."""
        results = (self._compute_micro_batch(micro_batch) for micro_batch in self._split_inputs(inputs))
        gradient, loss_sums = next(results)
        for more_gradient, more_sums in results:
            gradient += more_gradient
            loss_sums += more_sums
        return [gradient, loss_sums]

    def _compute_micro_batch(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        batch = self.create_batch(*inputs)
        with autocast(self.device, self.config.precision):
            terms = self.compute_loss_terms(batch)
        self.loss_names = list(terms)
        loss = self.scaler.scale(_undivided_loss(list(terms.values())))
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        flat = torch.cat(list(map(_flatten_like, gradients, self.parameters)))
        return flat, torch.stack([torch.stack(term).detach() for term in terms.values()])

    def _split_inputs(self, inputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        image_count, micro_batch = len(inputs[0]), self.config.micro_batch
        count = math.ceil(image_count / micro_batch)
        if micro_batch > 1:
            count = max(min(count, image_count // 2), 1)  # BatchNorm needs two images
        return list(zip(*(tensor.tensor_split(count) for tensor in inputs), strict=True))

    def _apply_gradient(self, gradient: Tensor, loss_sums: Tensor, schedule: Tensor) -> list[Tensor]:
        """The normalizer counts the whole batch, so the gradient is divided only here."""
        (totals, normalizers), (lr_factor, ema_weight) = loss_sums.unbind(dim=1), schedule
        normalizers = normalizers.clamp(min=1)
        sizes = [parameter.numel() for parameter in self.parameters]
        for parameter, values in zip(self.parameters, gradient.split(sizes), strict=True):
            parameter.grad = values.as_strided(parameter.shape, parameter.stride())
        self.scaler.unscale_(self.optimiser)
        norm = gradient.square().sum().sqrt() / normalizers[0]
        excess = (norm / self.config.clip_norm).clamp(min=1) if self.config.clip_norm else 1
        gradient /= normalizers[0] * excess
        is_capturing = gradient.is_cuda and torch.cuda.is_current_stream_capturing()
        for group in self.optimiser.param_groups:
            group.update(lr=group["full_lr"] * lr_factor, capturable=is_capturing)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        if self.average:
            self.average.update(ema_weight)
        # In float16 an overflow is routine: the scaler skips that update.
        return [(totals / normalizers).where(norm.isfinite() | self.scaler.is_enabled(), torch.nan)]

    def _enter_training(self) -> None:
        self.model.train()
        for layer in self.frozen_norms:
            layer.eval()

    def _parts(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "averaged": self.averaged,
            "optimiser": self.optimiser,
            "scaler": self.scaler,
        }


def _undivided_loss(terms: list[LossTerm]) -> Tensor:
    """The loss times the first term's normaliser.

    Parts of a batch then add up exactly, for every term that shares that normaliser. Any other term is
    divided by its own within each part.
    """
    first = terms[0].normaliser.detach().clamp(min=1)
    weighted = [total * (first / normaliser.detach().clamp(min=1)) for total, normaliser in terms]
    return torch.stack(weighted).sum()


def _flatten_like(gradient: Tensor, parameter: Tensor) -> Tensor:
    """In the parameter's memory order, which fused optimizers require of its gradient."""
    return gradient.permute(sorted(range(parameter.ndim), key=parameter.stride, reverse=True)).flatten()
