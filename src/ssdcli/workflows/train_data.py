"""The data of a run: its labelled sets, and what a teacher adds to them."""

from ssdcli.core.classes import join_classes
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.types import Notify, Progress
from ssdcli.core.wording import counted
from ssdcli.data import photo_folders
from ssdcli.data.dataset import Dataset
from ssdcli.data.load import combine_datasets, finish, get_learned_classes, load_dataset, load_source
from ssdcli.data.mix import all_classes, pick_classes
from ssdcli.data.photo_folders import load_photos
from ssdcli.data.source import Data, DataSource
from ssdcli.data.splits import make_split
from ssdcli.formats.recognise import NoLabels
from ssdcli.training.teacher import Teacher


def load_training_data(data: Data, device: str, note: Notify, progress: Progress) -> Dataset:
    if not data.teacher:
        if data.extra_photos:
            raise UsageError("--extra-photos have no labels. Pass a --teacher to label them.")
        return load_dataset(data, progress=progress)
    teacher = Teacher(data.teacher, device)  # a typo must not wait for the data
    loaded = [_labels_or_photos(source, progress) for source in data.sources]
    loaded += [load_photos(folder, progress) for folder in data.extra_photos]
    # A dataset of empty label files has no classes, but is labeled: its images are explicit negatives.
    labelled = {origin: x for origin, x in enumerate(loaded) if x.format != photo_folders.NAME}
    for dataset in labelled.values():
        dataset.require_usable()
    dataset = combine_datasets(loaded, _classes(data, list(labelled.values()), teacher))
    if labelled:
        _drop_repeats_and_leaks(dataset, set(labelled), note)

    if not teacher.knows(dataset.classes).any():
        raise UsageError(
            "The teacher knows none of the data's classes. Train one on them first, with --recipe large, "
            "or add one of its classes with --class."
        )
    count = sum(teacher.can_teach(sample, dataset.classes) for sample in dataset.splits["train"])
    if not count:
        raise UsageError(
            "The teacher has nothing to add: the photos are labelled for all of the classes that it knows. "
            "Pass --extra-photos, or another of its classes with --class."
        )
    note(f"Teacher: {teacher.description}. It labels {counted(count, 'photo')}.")
    dataset.splits["train"] = teacher.label(dataset.splits["train"], dataset.classes, progress)
    if not any(dataset.classes for dataset in labelled.values()):
        if not dataset.count_objects("train").any():
            raise SsdError("The teacher has found nothing in these photos. Try another --class or --teacher.")
        make_split(dataset)
        dataset.judged_by_teacher = True
    finish(dataset, data)
    return dataset


def _labels_or_photos(source: DataSource, progress: Progress) -> Dataset:
    try:
        return load_source(source, None, True, progress)
    except NoLabels as error:
        return load_photos(error.path, progress)


def _classes(data: Data, labelled: list[Dataset], teacher: Teacher) -> list[str]:
    own = all_classes(labelled)
    if not data.classes:
        return own or list(teacher.classes)
    others = [
        name
        for name, label in zip(teacher.classes, join_classes(teacher.classes, own), strict=True)
        if label < 0
    ]
    return pick_classes(get_learned_classes(data, own), own + others, "the data and the teacher have")


def _drop_repeats_and_leaks(dataset: Dataset, labelled: set[int], note: Notify) -> None:
    """A folder of all one's photos also holds the labelled ones, and twins of those that are held out.

    labelled: the origins of the samples that came with labels.
    """
    train = dataset.splits["train"]
    held_out = {sample.digest for name in ("val", "test") for sample in dataset.splits.get(name, [])}
    labeled_samples = [sample for sample in dataset.split("all") if sample.origin in labelled]
    known = {sample.digest for sample in labeled_samples}
    # With a fixed camera, the labeled training frames are near-duplicates of the held-out ones already.
    # The scores say so, and further frames leak nothing new.
    trained_on = {sample.digest for sample in train if sample.origin in labelled}
    is_leak = dataset.seen(train, held_out) & ~dataset.seen(train, trained_on)
    kept = [
        sample
        for sample, leaks in zip(train, is_leak, strict=True)
        if sample.origin in labelled or not (leaks or sample.digest in known)
    ]
    if count := len(train) - len(kept):
        note(f"Left out {counted(count, 'extra photo')}: labelled already, or like a held-out one.")
    dataset.splits["train"] = kept
