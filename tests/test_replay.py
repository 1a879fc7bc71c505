"""What a CUDA graph requires of the step, checked on a CPU: a recording of its operations can be replayed.

Like a capture, the recording fixes every Python value and refers to tensors by identity.
"""

import pytest
import torch
from builders import TINY_SETTINGS, load, network, plan_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ssdcli.models.cuda_graph import WARMUP_CALLS
from ssdcli.training.batch_source import select_batch_keys
from ssdcli.training.distributed import World
from ssdcli.training.image_store import ImageStore
from ssdcli.training.store_source import StoreBatchSource
from ssdcli.training.targets import StaticPadding
from ssdcli.training.trainer import Trainer


class RecordedFunction(TorchDispatchMode):
    def __init__(self, function):
        super().__init__()
        self.function, self.call_count, self.operations = function, 0, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "the host reads a value"
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self, *inputs):
        self.call_count += 1
        if self.call_count <= WARMUP_CALLS:
            return self.function(*inputs)
        if not self.operations:
            with self:
                self.inputs, self.outputs = inputs, self.function(*inputs)
            return self.outputs
        replayed = dict(zip(map(id, self.inputs), inputs, strict=True))

        def substitute(values):
            return tree_map_only(torch.Tensor, lambda tensor: replayed.get(id(tensor), tensor), values)

        with torch.no_grad():
            for operation, args, kwargs, result in self.operations:
                outputs = operation(*substitute(args), **substitute(kwargs))
                replayed.update(zip(map(id, tree_leaves(result)), tree_leaves(outputs), strict=True))
        return substitute(self.outputs)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_replayed_step_equals_an_eager_one(shapes, optimizer):
    settings = [*TINY_SETTINGS, f"train.optimizer={optimizer}", "train.steps=6", "train.schedule=cosine"]
    settings += ["train.batch_size=4", "train.micro_batch=2", "augment.mosaic=0.5", "augment.colour=true"]
    plan, samples, world, states = (
        plan_for("lite", settings=settings),
        load(shapes).splits["train"],
        World("cpu"),
        [],
    )
    for is_replayed in False, True:
        store = ImageStore.for_recipe(samples, plan, is_training=True)
        source = StoreBatchSource(samples, plan, (0.0, 0.0, 0.0), store, world.device)
        source.padding = StaticPadding()
        trainer = Trainer(network("lite", *settings), plan.train, world, source.create_batch)
        if is_replayed:
            trainer.compute_gradient = RecordedFunction(trainer.compute_gradient.function)
            trainer.apply_gradient = RecordedFunction(trainer.apply_gradient.function)
        batches = source.iterate_inputs(select_batch_keys(len(samples), 4, 0, step) for step in range(6))
        losses = [trainer.step(step, inputs) for step, inputs in enumerate(batches)]
        states.append((losses, trainer.model.state_dict(), trainer.averaged.state_dict()))
    torch.testing.assert_close(*states, atol=0, rtol=0)
