"""What observes the training loop: checkpoints, the metrics file, TensorBoard and the caller's listener."""

import time
from dataclasses import dataclass
from pathlib import Path

from ssdcli.config.card import Card
from ssdcli.core.errors import SsdError
from ssdcli.models.weights import save_weights
from ssdcli.training.events import Listener, Note, Stepped, Validated
from ssdcli.training.run_folder import Checkpoint, History, RunFolder
from ssdcli.training.trainer import Trainer
from ssdcli.training.validation import Validation
from ssdcli.zoo.locate import BEST, LAST

MIN_PLOT_INTERVAL_SECONDS = 20  # on a GPU, plotting takes longer than an epoch of a small dataset


@dataclass
class TrainingState:
    trainer: Trainer
    history: History
    validation: Validation | None = None  # of the current step, if it was validated


class Callback:
    """Only the main process has callbacks."""

    def on_step_end(self, state: TrainingState, event: Stepped) -> None:
        """Called whenever the losses have been read: at every step on a CPU, less often on a GPU."""

    def on_validation_end(self, state: TrainingState, event: Validated) -> None:
        """`state.history` already has the new row."""

    def on_checkpoint(self, state: TrainingState) -> None:
        """Called after each validation, every `train.checkpoint_seconds`, and before a stop."""


class CheckpointWriter(Callback):
    def __init__(self, run: RunFolder) -> None:
        self.run = run

    def on_validation_end(self, state: TrainingState, event: Validated) -> None:
        if state.history.best["step"] == event.step:
            save_weights(self.run.path / BEST, state.trainer.averaged.state_dict(), _create_card(state))

    def on_checkpoint(self, state: TrainingState) -> None:
        trainer = state.trainer
        save_weights(self.run.path / LAST, trainer.averaged.state_dict(), _create_card(state))
        self.run.save_checkpoint(Checkpoint(trainer.model.card, trainer.state(), state.history))


class MetricsWriter(Callback):
    def __init__(self, run: RunFolder, listen: Listener) -> None:
        self.run, self.listen, self.next_plot_time = run, listen, 0.0

    def on_validation_end(self, state: TrainingState, event: Validated) -> None:
        history = state.history
        try:
            self.run.save_metrics(history.rows)
            if history.step == history.steps or time.monotonic() >= self.next_plot_time:
                self.run.save_curves(history.rows, event.measure)
                self.next_plot_time = time.monotonic() + MIN_PLOT_INTERVAL_SECONDS
        except SsdError as error:  # Windows locks a file that a spreadsheet has open; the next write is whole
            self.listen(Note(str(error)))


class EventReporter(Callback):
    def __init__(self, listen: Listener) -> None:
        self.listen = listen

    def on_step_end(self, state: TrainingState, event: Stepped) -> None:
        self.listen(event)

    def on_validation_end(self, state: TrainingState, event: Validated) -> None:
        self.listen(event)


class TensorBoardWriter(Callback):
    def __init__(self, run_directory: Path, first_step: int) -> None:
        """What an earlier start of this run wrote from `first_step` on is replaced."""
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(run_directory / "tensorboard", purge_step=first_step, flush_secs=10)

    def on_step_end(self, state: TrainingState, event: Stepped) -> None:
        self.writer.add_scalar("train/loss", event.loss, event.step)
        self.writer.add_scalar("train/pictures a second", event.pictures_per_second, event.step)

    def on_validation_end(self, state: TrainingState, event: Validated) -> None:
        if event.score is not None:
            self.writer.add_scalar(f"validation/{event.measure}", event.score, event.step)

    def close(self) -> None:
        self.writer.close()


def _create_card(state: TrainingState) -> Card:
    card = state.trainer.model.card.with_training(step=state.history.step)
    if not state.validation:
        return card
    card = card.with_training(scores=state.validation.for_card())
    return card.model_copy(update={"threshold": state.validation.threshold or card.threshold})
