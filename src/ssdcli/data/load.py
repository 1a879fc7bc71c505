"""From what the user named to one clean, split data set."""

from collections.abc import Sequence
from pathlib import Path

from ssdcli.core.borrowed import pause_garbage_collection
from ssdcli.core.classes import find_class, find_classes
from ssdcli.core.errors import SsdError
from ssdcli.core.kinds import Unlabelled
from ssdcli.core.problems import Fault
from ssdcli.core.types import Progress, Sample, no_progress
from ssdcli.core.wording import suggest
from ssdcli.data import named, splits, unlabelled
from ssdcli.data.class_names import look_alikes, merge_classes
from ssdcli.data.clean import clean
from ssdcli.data.dataset import Dataset
from ssdcli.data.inspection import inspect_photos, value_range
from ssdcli.data.mix import all_classes, mix, pick_classes
from ssdcli.data.pairing import pair_photos
from ssdcli.data.prelabel_records import mask_unsearched_classes, read_prelabel_provenance
from ssdcli.data.repeats import drop_repeats
from ssdcli.data.source import Data, DataSource
from ssdcli.data.split_lists import assign_splits
from ssdcli.formats.paths import SPLITS, split_name
from ssdcli.formats.recognise import read_labels
from ssdcli.formats.records import Labels, Record, Units

HELD_OUT = "held-out"


def load_dataset(
    data: Data | DataSource,
    *,
    scored: str | None = None,
    photos: bool = True,
    progress: Progress = no_progress,
) -> Dataset:
    """Reads, checks and splits. Problems are listed in the result; see `Dataset.require_usable`.

    scored: a split's name or HELD_OUT, if the data is only to be scored. Of a named set, only that is read.
    photos: false to go by the labels alone. Then no split can be made.
    """
    data = data if isinstance(data, Data) else Data([data])
    datasets = [load_source(source, scored, photos, progress) for source in data.sources]
    known = all_classes(datasets)
    classes = pick_classes(get_learned_classes(data, known), known, "the data has")
    dataset = combine_datasets(datasets, classes)
    if scored and 0 < len(classes) < len(known):
        dataset.unfiltered = mix(datasets, [*classes, *(name for name in known if name not in classes)])
        mask_unsearched_classes(dataset.unfiltered, datasets)
    if photos:
        finish(dataset, data, for_training=not (scored and data.is_named))
    return dataset


def get_learned_classes(data: Data, known: Sequence[str]) -> Sequence[str]:
    """`data.classes` without the kept classes that are not in `known`, since those need no data."""
    names = [x for x in data.classes if find_class(x, known) >= 0 or find_class(x, data.keep) < 0]
    return names or data.classes


def combine_datasets(datasets: Sequence[Dataset], classes: Sequence[str]) -> Dataset:
    """`mix`, with the classes that pre-labels cover, and without the images that two datasets repeat."""
    dataset = mix(datasets, classes)
    mask_unsearched_classes(dataset, datasets)
    if len(datasets) > 1:
        dataset.splits = {name: drop_repeats(samples) for name, samples in dataset.splits.items()}
    return dataset


def load_source(source: DataSource, scored: str | None, photos: bool, progress: Progress) -> Dataset:
    """One data set, with its splits."""
    with pause_garbage_collection():  # it would spend most of the time on millions of live objects
        if source.is_named:
            labels = _read_named(source, scored, photos, progress)
        else:
            labels = _read(source, scored, photos)
        prelabels = {} if source.is_named else read_prelabel_provenance(labels)
        classes = merge_classes(labels)
        paths = list(dict.fromkeys(record.photo for record in labels.records if record.photo))
        facts = inspect_photos(paths, labels, progress) if photos or labels.units is Units.FRACTIONS else None
        samples = clean(labels, classes, facts)
        for record in labels.records:
            record.boxes = []  # freed now, the collector never has to walk through them
    dataset = _assemble(labels, classes, samples)
    dataset.prelabels = {
        x.path: prelabels[record.source] for record, x in samples.items() if record.source in prelabels
    }
    dataset.photos = facts if facts and photos else {}
    lacks_val = "val" not in dataset.splits and not source.is_named
    is_background = not classes and "train" in dataset.splits
    if photos and lacks_val and (is_background or dataset.count_objects("train").any()):
        splits.make_split(dataset)
    return dataset


def finish(dataset: Dataset, data: Data, for_training: bool = True) -> None:
    """What can be said only of all the sets together."""
    shown = dataset.splits.get("train") or dataset.split("all")
    dataset.value_range = value_range([dataset.photos[sample.path] for sample in shown])
    _report_pictures(dataset)
    if not for_training:
        return
    where = ", ".join(source.dataset for source in data.sources) or data.name
    for pair in look_alikes(dataset.classes):
        dataset.report(Fault.LOOK_ALIKES, where, "{!r} and {!r}".format(*pair))
    if not dataset.count_objects("train").any():
        dataset.report(Fault.NOTHING_TO_TRAIN_ON, where, f"splits: {', '.join(dataset.splits) or 'none'}")
        return
    splits.report_twins(dataset, skip_val=dataset.made_split and not dataset.mixed)
    if dataset.held_out or not data.is_named:
        splits.report_missing_classes(dataset, where)


def _read_named(source: DataSource, scored: str | None, photos: bool, progress: Progress) -> Labels:
    split = named.NAMED[source.dataset][-1].split if scored == HELD_OUT else scored and split_name(scored)
    labels = named.read_named(source.dataset, source.root, split, photos, progress)
    if source.unlabelled is Unlabelled.SKIP:  # otherwise these sets are known to be whole
        unlabelled.apply_policy(labels, source.unlabelled)
    return labels


def _read(source: DataSource, scored: str | None, photos: bool) -> Labels:
    path = Path(source.dataset)
    if not source.dataset or not path.exists():
        raise SsdError(f"There is no folder, file or data set '{path}'. {suggest(path.name, named.NAMED)}")
    if source.images and not source.images.is_dir():
        raise SsdError(f"--images: there is no folder {source.images}.")
    labels, folder = read_labels(path, source.images)
    if photos or labels.units is Units.FRACTIONS:
        pair_photos(labels, folder)
        unlabelled.add_spare_photos(labels, folder)
    assign_splits(labels, folder)
    unlabelled.apply_policy(labels, source.unlabelled, keep_blind_test=scored == "test")
    return labels


def _assemble(labels: Labels, classes: list[str], samples: dict[Record, Sample]) -> Dataset:
    dataset = Dataset(classes, {}, labels.format, labels.metric, labels.problems)
    for name in SPLITS:
        if members := [sample for record, sample in samples.items() if name in (record.splits or ["train"])]:
            dataset.splits[name] = members
    marked = {Path(problem.file) for problem in labels.problems if problem.kind is Fault.MODEL_LABELLED}
    dataset.model_labelled = {sample.path for record, sample in samples.items() if record.source in marked}
    for name, ids in labels.category_ids.items():
        found = dict(zip(ids, find_classes(list(ids.values()), classes), strict=True))
        dataset.category_ids[name] = {key: label for key, label in found.items() if label >= 0}
    if not dataset.category_ids:  # fixed here, so that --class does not renumber a result file's categories
        dataset.category_ids[""] = dataset.result_ids("")
    return dataset


def _report_pictures(dataset: Dataset) -> None:
    for path, photo in dataset.photos.items():
        if photo.pages > 1:
            dataset.report(Fault.MORE_PAGES, path, f"{photo.pages} pictures")
        if photo.is_blank_in(dataset.value_range):
            dataset.report(Fault.BLANK_PHOTO, path, "from {:g} to {:g}".format(*photo.span))
