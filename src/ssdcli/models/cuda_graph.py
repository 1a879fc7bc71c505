"""Replays a function as a CUDA graph: a small network is limited by kernel launches, not by arithmetic."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ssdcli.core.borrowed import pause_garbage_collection

# The first call tunes cuDNN and creates lazy state. The second is checked for host synchronization.
WARMUP_CALLS = 2


@dataclass
class _Capture:
    call_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()


class GraphedFunction:
    """Moves the inputs to `device` and calls `function`, on CUDA through one graph per set of input shapes.

    `function` must depend only on its inputs and on tensors that are updated in place. If it synchronizes
    with the host, as a two-stage model does, it is never captured.
    """

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], device: torch.device, max_graphs: int = 1
    ) -> None:
        self.function, self.device, self.max_graphs = function, device, max_graphs
        self.is_capturable = device.type == "cuda"
        self.captures: dict[tuple[torch.Size, ...], _Capture] = {}  # least recently used first
        self.stream = torch.cuda.Stream(device) if self.is_capturable else None
        self.lock = threading.Lock()  # a graph has one set of input and output buffers

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.device.type == "cuda":
            inputs = tuple(tensor.pin_memory() if tensor.is_cpu else tensor for tensor in inputs)
        if not self.is_capturable:
            return self.function(*self._upload_inputs(inputs))
        with self.lock, torch.cuda.device(self.device):
            capture = self._get_capture(tuple(tensor.shape for tensor in inputs))
            capture.call_count += 1
            if capture.call_count <= WARMUP_CALLS:
                return self._run_warmup(inputs, check_synchronization=capture.call_count == WARMUP_CALLS)
            graph = capture.graph or self._capture_graph(capture, inputs)
            for buffer, tensor in zip(capture.inputs, inputs, strict=True):
                buffer.copy_(tensor, non_blocking=True)
            graph.replay()
            return [output.clone() for output in capture.outputs]

    def _upload_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.to(self.device, non_blocking=True) for tensor in inputs]

    def _get_capture(self, shapes: tuple[torch.Size, ...]) -> _Capture:
        self.captures[shapes] = self.captures.pop(shapes, _Capture())
        if len(self.captures) > self.max_graphs:
            torch.cuda.synchronize()  # the evicted graph may still be running
            del self.captures[next(iter(self.captures))]
            torch.cuda.empty_cache()  # its memory pool is needed for the warmup
        return self.captures[shapes]

    def _run_warmup(self, inputs: Sequence[Tensor], check_synchronization: bool) -> Sequence[Tensor]:
        """Runs on the capture stream, because libraries allocate their workspaces per stream."""
        assert self.stream
        inputs = self._upload_inputs(inputs)
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if check_synchronization:
                with _record_synchronizations() as messages:
                    outputs = self.function(*inputs)
                self.is_capturable = not any("synchronizing CUDA" in str(item.message) for item in messages)
            else:
                outputs = self.function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return outputs

    def _capture_graph(self, capture: _Capture, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        # The graphs can share their memory, since outputs are copied right after each replay.
        pool = next((other.graph.pool() for other in self.captures.values() if other.graph), None)
        capture.inputs = [torch.empty_like(tensor, device=self.device) for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        # Collecting an unreferenced graph during a capture would invalidate the capture.
        with (
            pause_garbage_collection(),
            torch.cuda.graph(graph, pool=pool, stream=self.stream, capture_error_mode="thread_local"),
        ):
            capture.outputs = self.function(*capture.inputs)
        capture.graph = graph
        return graph


@contextmanager
def _record_synchronizations() -> Iterator[list[warnings.WarningMessage]]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as messages:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield messages
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
