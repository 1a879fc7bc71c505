"""The training loop: steps, validation and a clean stop. It is given everything that it uses."""

import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssdcli.config.plan import Plan
from ssdcli.core.errors import SsdError, Stopped
from ssdcli.core.interrupts import stop_requests
from ssdcli.models.cuda_graph import WARMUP_CALLS
from ssdcli.training.batch_source import BatchSource, SampleKey, select_batch_keys
from ssdcli.training.callbacks import Callback, TrainingState
from ssdcli.training.events import Stepped, Validated
from ssdcli.training.length import stretched
from ssdcli.training.optimiser import rate_factor
from ssdcli.training.run_folder import History
from ssdcli.training.trainer import Trainer
from ssdcli.training.validation import Validator

VALIDATION_COST = 0.75  # of a training image's time, until a validation has been timed
GPU_STEPS_UNREAD = 16  # reading a loss makes the host wait for the GPU, which then waits for the host


class TrainingLoop:
    def __init__(
        self,
        plan: Plan,
        trainer: Trainer,
        source: BatchSource,
        validator: Validator,
        callbacks: Sequence[Callback],
        history: History,
    ) -> None:
        self.plan, self.trainer, self.source, self.validator = plan, trainer, source, validator
        self.callbacks, self.history, self.world = callbacks, history, trainer.world
        self.image_count = len(source.store.paths)
        self.validation_seconds: float | None = None  # of the latest one, with its checkpoint
        self.postponed_steps = 0  # with `train.minutes`, only the last of this many final steps is validated
        self.unread: list[dict[str, Tensor]] = []  # the latest steps' losses

    def fit(self) -> dict[str, Any]:
        """Trains to the end, and returns the result. Raises `Stopped` if it is asked to stop before."""
        world, history = self.world, self.history
        key_batches = (self._keys(step)[world.rank :: world.size] for step in itertools.count(history.step))
        with (
            _training_state(world.device),
            stop_requests() as stop,
            closing(self.source.iterate_inputs(key_batches)) as batches,
        ):
            try:
                self._run_steps(batches, stop)
            except RuntimeError as error:
                if not (failure := self.source.explain_failure(error)):
                    raise
                # SIGTERM can reach the workers too.
                raise (self._stopped() if stop.is_set() else failure) from None
        return {**history.best, "steps": history.step, "seconds": round(history.seconds, 1)}

    def _run_steps(self, batches: Iterator[Sequence[Tensor]], stop: threading.Event) -> None:
        config, history, device = self.plan.train, self.history, self.world.device
        earlier_seconds = history.seconds
        began = saved = time.monotonic()
        # Compilation and graph capture make the first steps on CUDA useless for estimating the pace.
        pace_start_step, pace_start_time = history.step + (WARMUP_CALLS + 1) * (device.type == "cuda"), began
        most_unread, pace = 1 if device.type == "cpu" else GPU_STEPS_UNREAD, math.inf
        while history.step < history.steps:
            self.unread.append(self.trainer.step(history.step, next(batches), history.steps))
            history.step += 1
            now = time.monotonic()
            history.seconds = earlier_seconds + now - began
            if history.step <= pace_start_step:
                pace, pace_start_time = now - pace_start_time, now
            else:
                pace = (now - pace_start_time) / (history.step - pace_start_step)
                if config.minutes:
                    self._fit_length_to_time(pace)
            steps_left = history.steps - history.step
            is_due = (
                len(history.losses) + len(self.unread) >= self._steps_between_validations() or not steps_left
            )
            if 0 < steps_left < self.postponed_steps:
                is_due = False  # it would run into the time that is reserved for the last validation
            if len(self.unread) < most_unread and not is_due:
                continue
            state, loss = TrainingState(self.trainer, history), self._read_losses()
            event = Stepped(history.step, history.steps, loss, config.batch_size / pace, pace * steps_left)
            for callback in self.callbacks:
                callback.on_step_end(state, event)
            validation_start_time = time.monotonic()
            if is_due:
                self._run_validation(state)
                history.losses = []
                self._go_on_if_improving()
            is_stopping = self.world.any(stop.is_set()) and steps_left
            if is_due or is_stopping or time.monotonic() - saved >= config.checkpoint_seconds:
                for callback in self.callbacks:
                    callback.on_checkpoint(state)
                saved = time.monotonic()
            if is_due:
                self.validation_seconds = saved - validation_start_time
                history.seconds = earlier_seconds + saved - began
            if is_stopping:
                self.world.barrier()  # a launcher ends the main process once another has gone
                raise self._stopped()

    def _run_validation(self, state: TrainingState) -> None:
        """Without held-out images there is no validation, and the latest weights are the best."""
        history, split, measure = self.history, self.validator.split, self.validator.measure
        state.validation = validation = self.validator()
        if not self.world.is_main:
            return
        result = validation.as_result() if validation else {"score": None, "score_unseen": None}
        is_best = not validation or validation.beats(history.best)
        if is_best:
            history.best = {"step": history.step, "split": split, "measure": measure, **result}
        score, score_unseen = result["score"], result["score_unseen"]
        history.rows.append(self._create_row(score, score_unseen))
        event = Validated(history.step, score, f"{split} {measure}", is_best and split == "val", score_unseen)
        for callback in self.callbacks:
            callback.on_validation_end(state, event)

    def _create_row(self, score: float | None, score_unseen: float | None) -> dict[str, Any]:
        config, history, column = self.plan.train, self.history, self.validator.column
        losses = {
            f"{name}_loss": float(np.mean([terms[name] for terms in history.losses]))
            for name in history.losses[0]
        }
        return {
            "step": history.step,
            "epoch": round(history.step * config.batch_size / self.image_count, 2),
            "lr": config.lr * rate_factor(config, history.step - 1, history.steps),
            "loss": sum(losses.values()),
            **losses,
            column: score,
            **({} if score_unseen is None else {f"{column}_unseen": score_unseen}),
            "seconds": round(history.seconds, 1),
        }

    def _fit_length_to_time(self, pace: float) -> None:
        """The schedule stretches or shrinks as a whole, to end on time however the pace drifts."""
        config, reserved_seconds = self.plan.train, self.validation_seconds
        if reserved_seconds is None:
            reserved_seconds = VALIDATION_COST * pace * len(self.validator.samples) / config.batch_size
        steps_left = max(int((60 * config.minutes - self.history.seconds - reserved_seconds) / pace), 0)
        steps_left, self.postponed_steps = self.world.gather(
            (steps_left, math.ceil(reserved_seconds / pace))
        )[0]
        self.history.steps = self.history.step + steps_left

    def _go_on_if_improving(self) -> None:
        """Only by `val`: nothing is chosen on a test split."""
        config, history = self.plan.train, self.history
        if config.max_steps and not config.minutes and self.validator.split == "val":
            scores = [(row["step"], row.get(self.validator.column)) for row in history.rows]
            steps = stretched(history.step, history.steps, config.max_steps, scores)
            history.steps = self.world.gather(steps)[0]  # only the main process has the scores

    def _steps_between_validations(self) -> float:
        """More often than once an epoch would cost more than it tells."""
        config = self.plan.train
        return max(self.history.steps / config.validations, self.image_count / config.batch_size)

    def _read_losses(self) -> float:
        """Returns the latest. Nothing is scored or saved before this has found them all finite."""
        rows = torch.stack([torch.stack(list(terms.values())) for terms in self.unread]).tolist()
        for step, row in enumerate(rows, self.history.step - len(rows)):
            if not math.isfinite(sum(row)):
                raise self._diverged(step)
            self.history.losses.append(dict(zip(self.unread[0], row, strict=True)))
        self.unread = []
        return sum(rows[-1])

    def _keys(self, step: int) -> list[SampleKey]:
        config, steps = self.plan.train, self.history.steps
        is_plain = 0 < steps - step <= self.plan.augment.plain_end * steps
        return select_batch_keys(
            self.image_count, config.batch_size, config.seed, step, is_plain, self.trainer.uses
        )

    def _stopped(self) -> Stopped:
        return Stopped(f"Stopped at step {self.history.step:,}.")

    def _diverged(self, step: int) -> SsdError:
        return SsdError(
            f"The loss is not finite at step {step + 1}; the last checkpoint is kept. Start "
            "again with a lower train.lr, or with train.warmup=500 and train.clip_norm=10. The batch was: "
            + ", ".join(str(self.source.store.get_path(key.image_index)) for key in self._keys(step))
        )


@contextmanager
def _training_state(device: torch.device) -> Iterator[None]:
    """Training seeds torch at each step, and tunes cuDNN. The caller gets both back as they were."""
    was_tuning = torch.backends.cudnn.benchmark
    devices = range(torch.cuda.device_count()) if device.type == "cuda" else [0] * (device.type == "mps")
    with torch.random.fork_rng(devices, device_type="mps" if device.type == "mps" else "cuda"):
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        try:
            yield
        finally:
            torch.backends.cudnn.benchmark = was_tuning
