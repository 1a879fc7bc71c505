"""`ssd eval --detections`: scores a result file, with the warnings that follow from its provenance."""

from pathlib import Path

import numpy as np

from ssdcli.core.classes import join_classes
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array, Notify, Sample
from ssdcli.data.dataset import Dataset
from ssdcli.data.results import Results, read_results
from ssdcli.formats.paths import split_name
from ssdcli.formats.provenance import Provenance
from ssdcli.inference.scoring import as_the_datas
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored, Scores, Taint, score
from ssdcli.workflows.held_out import add_history_caveat, get_scored_samples
from ssdcli.workflows.training_history import TrainingHistory

DISPLAY_THRESHOLD = 0.06  # detectors are scored down to 0.05 at most


def score_results(
    path: Path, dataset: Dataset, split: str, metric: Metric | None, note: Notify
) -> tuple[Scored, Provenance | None]:
    """Also returns the file's provenance record, unless it has several that differ."""
    samples = get_scored_samples(dataset, split)
    unfiltered, unfiltered_samples = dataset.unfiltered or dataset, dataset.get_unfiltered_samples(samples)
    results = read_results(path, unfiltered, unfiltered_samples, split, note)
    labels = np.arange(len(unfiltered.classes))
    pairs = zip(results.detections, unfiltered_samples, strict=True)
    unfiltered_detections = [as_the_datas(detections, labels, sample) for detections, sample in pairs]
    detections = [one[one.labels < len(dataset.classes)] for one in unfiltered_detections]

    histories = [TrainingHistory.from_provenance(record, path) for record in results.records]
    seen = _find_seen(histories, dataset, samples, split)
    scored = Scored(
        score(samples, detections, dataset.classes, metric or dataset.metric, seen), samples, detections
    )
    if dataset.unfiltered:
        scored.scores.unfiltered_pool = Pool.of(unfiltered_samples, unfiltered_detections)
    for history in filter(None, histories):
        add_history_caveat(scored, history, dataset)
    _add_result_caveats(scored.scores, results, dataset.classes)
    is_uniform = results.records and Taint.MIXED_RESULTS not in scored.scores.caveats
    return scored, results.records[0] if is_uniform else None


def _find_seen(
    histories: list[TrainingHistory | None], dataset: Dataset, samples: list[Sample], split: str
) -> Array:
    """A model that is not found is assumed to be trained on the dataset's `train` split."""
    masks = [history.find_seen(dataset, samples) for history in histories if history]
    if not (histories and all(histories)) and split_name(split) in ("val", "test"):
        masks.append(dataset.seen(samples, dataset.training_digests))
    return np.any([np.zeros(len(samples), bool), *masks], axis=0)


def _add_result_caveats(scores: Scores, results: Results, classes: list[str]) -> None:
    image_count = len(results.detections)
    if results.missing_count:
        scores.caveats[Taint.UNFINISHED] = (
            f"The file has no entry for {results.missing_count:,} of the {image_count:,} pictures, so their "
            "objects count as missed. If detect was stopped, go on with --resume."
        )
    if results.changed_count:
        scores.caveats[Taint.CHANGED_IMAGES] = (
            f"{results.changed_count:,} of the {image_count:,} images are not the files that the detections "
            "were made from. Run detect on this dataset's images."
        )
    if differences := [
        text for other in results.records[1:] if (text := other.describe_difference(results.records[0]))
    ]:
        scores.caveats[Taint.MIXED_RESULTS] = (
            f"The file joins runs with different inputs: the first is of {results.records[0].weights}, and "
            f"others have {'; '.join(differences[:4])}. The score is not that of one model and setting."
        )
    lowest_score = np.concatenate([one.scores for one in results.detections]).min(initial=np.inf)
    threshold = max((record.threshold for record in results.records), default=lowest_score)
    if DISPLAY_THRESHOLD < threshold < np.inf:
        subject = "Some images lack the detections" if lowest_score < threshold else "No detection scores"
        scores.protocol += f"; detections cut at {threshold:.2f}"
        scores.caveats[Taint.CUT] = (
            f"{subject} under {threshold:.2f}: they were cut at a display threshold, so the mAP "
            "is lower than the model's. For that, detect with --threshold 0.01."
        )
    for record in results.records:
        labels = join_classes(classes, record.classes)
        if missing := [name for name, label in zip(classes, labels, strict=True) if label < 0]:
            scores.caveats[Taint.UNKNOWN_CLASSES] = (
                f"{record.weights} did not search for these classes, scored 0: {', '.join(missing[:8])}. "
                "Pass --class to score only the others."
            )
