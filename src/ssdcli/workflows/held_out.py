"""Which pictures a model is scored on, and what must be said of that score."""

from collections.abc import Sequence

from ssdcli.core.classes import join_classes
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Notify, Progress, Sample
from ssdcli.core.wording import counted
from ssdcli.data.dataset import Dataset
from ssdcli.data.repeats import drop_repeats
from ssdcli.data.splits import restore_split
from ssdcli.inference.detector import Detector
from ssdcli.inference.scoring import as_the_datas, detect_samples, require_shared_classes, score_detections
from ssdcli.metrics.false_alarms import FalseAlarms
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored, Taint
from ssdcli.workflows.training_history import TrainingHistory


def choose_split(dataset: Dataset, split: str | None, histories: Sequence[TrainingHistory]) -> str:
    """The split asked for, else the pictures that were held out from all of the models."""
    is_restored = split in (None, "train", "val") and any(
        restore_split(dataset, history.run_directory) for history in histories
    )
    if split:
        return split
    parts = dataset.parts()
    names = [_held_out(part, histories, is_restored and not dataset.mixed) for part in parts]
    if len(set(names)) == 1:
        return names[0]
    joined = " + ".join(names)
    dataset.splits[joined] = [s for part, name in zip(parts, names, strict=True) for s in part.split(name)]
    return joined


def get_scored_samples(dataset: Dataset, split: str) -> list[Sample]:
    """A joined split may have an image from one dataset's `train` and from another's `val`."""
    return drop_repeats(dataset.split(split)) if dataset.mixed else dataset.split(split)


def _held_out(dataset: Dataset, histories: Sequence[TrainingHistory], is_restored: bool) -> str:
    if dataset.made_split and not (is_restored or any(_trained_on_most(x, dataset) for x in histories)):
        return "test" if "test" in dataset.splits else "all"
    if histories and not dataset.held_out:
        raise UsageError("This data holds no pictures out. Pass other data, or --split train.")
    return dataset.held_out or "all"


def score_model(
    detector: Detector,
    history: TrainingHistory,
    dataset: Dataset,
    split: str,
    metric: Metric | None,
    progress: Progress,
) -> Scored:
    card, samples = detector.card, get_scored_samples(dataset, split)
    remarks: list[str] = []
    require_shared_classes(card, dataset.classes)
    detector.note = remarks.append
    seen = history.find_seen(dataset, samples)
    found = detect_samples(detector, samples, progress)
    scored = score_detections(card, samples, found, dataset.classes, metric or dataset.metric, seen)
    if dataset.unfiltered and not card.model.class_agnostic:
        mapping = join_classes(card.classes, dataset.unfiltered.classes)
        unfiltered = dataset.get_unfiltered_samples(samples)
        detections = [as_the_datas(x, mapping, sample) for x, sample in zip(found, unfiltered, strict=True)]
        scored.scores.unfiltered_pool = Pool.of(unfiltered, detections)
    add_history_caveat(scored, history, dataset)
    labels = zip(dataset.classes, join_classes(dataset.classes, card.classes), strict=True)
    if (unknown := [name for name, label in labels if label < 0]) and not card.model.class_agnostic:
        text = f"The model lacks {counted(len(unknown), 'class')}, scored as 0: {', '.join(unknown[:8])}"
        scored.scores.caveats[Taint.UNKNOWN_CLASSES] = text
    if remarks:
        scored.scores.caveats[Taint.ODD_PICTURES] = f"{remarks[0]} ({len(remarks):,} of the pictures)"
    return scored


def add_history_caveat(scored: Scored, history: TrainingHistory, dataset: Dataset) -> None:
    if history.is_unknown:
        is_assumed = history.assumes_training_split(dataset)
        assumption = "this data's train split" if is_assumed else "none of these images"
        scored.scores.caveats[Taint.UNKNOWN_TRAINING] = (
            "An export does not record its training images, and the weights that it was made from were not "
            f"found. It is assumed to be trained on {assumption}. To verify, put it beside those weights."
        )


def add_negatives_caveat(scored: Scored, history: TrainingHistory, negatives: Dataset) -> None:
    training, samples = history.card.training, negatives.split("all")
    if count := negatives.seen(samples, training.digests, training.perceptual_hashes).sum():
        scored.scores.caveats[Taint.SEEN_NEGATIVES] = (
            f"The model has trained on {count:,} of the {len(samples):,} --negatives or on near-duplicates "
            "of them, so the false positive rate is too low."
        )


def false_alarms(
    detector: Detector, pictures: list[str], dataset: Dataset, note: Notify, progress: Progress
) -> FalseAlarms:
    """Of the data's classes."""
    labels = require_shared_classes(detector.card, dataset.classes)
    classes = [name for name, label in zip(detector.classes, labels, strict=True) if label >= 0]
    alarms = FalseAlarms(detector.card.threshold)
    for result in detector.stream(pictures, classes=classes, on_unreadable=lambda error: note(str(error))):
        alarms.add(str(result.source), result.detections)
        progress("Detecting in the negatives", alarms.pictures, len(pictures))
    if not alarms.pictures:
        raise SsdError("None of the --negatives could be read. Pass a folder of photos.")
    return alarms


def _trained_on_most(history: TrainingHistory, dataset: Dataset) -> bool:
    """By the files themselves: a dataset of near-duplicates has no split that the model held out."""
    digests = (
        dataset.training_digests if history.assumes_training_split(dataset) else history.card.training.digests
    )
    return bool(dataset.seen(dataset.split("trainval"), digests).mean() >= 0.5)
