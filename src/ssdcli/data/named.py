"""The public data sets that are known by name."""

from pathlib import Path
from typing import NamedTuple

from ssdcli.core import classes
from ssdcli.core.errors import SsdError
from ssdcli.core.files import cache_folder, read_lines
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Progress
from ssdcli.data.download import Archive, install
from ssdcli.formats import coco, voc
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.records import Labels, Record

VOC_URL = "https://thor.robots.ox.ac.uk/pascal/VOC/"
COCO_URL = "http://images.cocodataset.org/"
ARCHIVES = {
    "VOC2007 trainval": Archive(
        VOC_URL + "voc2007/VOCtrainval_06-Nov-2007.tar",
        "c52e279531787c972589f7e41ab4ae64",
        "VOCdevkit/VOC2007/ImageSets/Main/trainval.txt",
    ),
    "VOC2007 test": Archive(
        VOC_URL + "voc2007/VOCtest_06-Nov-2007.tar",
        "b6e924de25625d8de591ea690078ad9f",
        "VOCdevkit/VOC2007/ImageSets/Main/test.txt",
    ),
    "VOC2012 trainval": Archive(
        VOC_URL + "voc2012/VOCtrainval_11-May-2012.tar",
        "6cd6e144f989b92b3379bac3b3de84fd",
        "VOCdevkit/VOC2012/ImageSets/Main/trainval.txt",
    ),
    "COCO train": Archive(COCO_URL + "zips/train2017.zip", "", "train2017"),
    "COCO val": Archive(COCO_URL + "zips/val2017.zip", "", "val2017"),
    "COCO labels": Archive(
        COCO_URL + "annotations/annotations_trainval2017.zip", "", "annotations/instances_val2017.json"
    ),
}


class Part(NamedTuple):
    split: str
    archive: str
    list: str  # VOC's file under ImageSets/Main, or COCO's name for the split
    pictures: int  # as published, for a plan before the download


_07 = Part("train", "VOC2007 trainval", "trainval", 5011)
_12 = Part("train", "VOC2012 trainval", "trainval", 11_540)
_07_TEST = Part("test", "VOC2007 test", "test", 4952)
NAMED = {
    "voc07": [_07, _07_TEST],
    "voc12": [Part("train", _12.archive, "train", 5717), Part("val", _12.archive, "val", 5823)],
    "voc07+12": [_07, _12, _07_TEST],
    "voc07++12": [_07, _07_TEST._replace(split="train"), _12],
    "coco": [Part("train", "COCO train", "train2017", 118_287), Part("val", "COCO val", "val2017", 5000)],
}


class Outline(NamedTuple):
    """What is known of a set that is not here yet."""

    classes: list[str]
    pictures: int  # for training
    held_out: str | None
    metric: Metric


def outline(name: str) -> Outline:
    parts = NAMED[name]
    pictures = sum(part.pictures for part in parts if part.split == "train")
    held_out = next((part.split for part in parts if part.split != "train"), None)
    metric = Metric.COCO if name == "coco" else Metric.VOC07 if _07_TEST in parts else Metric.VOC12
    return Outline(list(classes.COCO if name == "coco" else classes.VOC), pictures, held_out, metric)


def default_root() -> Path:
    return cache_folder() / "datasets"


def missing_archives(name: str, root: Path) -> list[Archive]:
    keys = [part.archive for part in NAMED[name]] + ["COCO labels"] * (name == "coco")
    return [ARCHIVES[key] for key in dict.fromkeys(keys) if not _find(ARCHIVES[key], root)]


def read_named(name: str, root: Path, split: str | None, photos: bool, progress: Progress) -> Labels:
    """The labels, paired with their photos. Given one of its splits, only that is fetched."""
    parts = [part for part in NAMED[name] if part.split == split] or NAMED[name]

    def fetch(key: str) -> Path:
        if not _find(ARCHIVES[key], root):
            install(ARCHIVES[key], root / "coco" if name == "coco" else root, progress)
        return _find(ARCHIVES[key], root) or root

    if name == "coco":
        folder = fetch("COCO labels").parent
        labels = coco.read(
            [folder / f"instances_{part.list}.json" for part in parts], DataFolder(folder, folder)
        )
        folders = {part.split: fetch(part.archive) for part in parts if photos}
        for record in labels.records if photos else ():
            record.photo = folders[record.splits[0]] / record.picture
        return labels

    is_blind_test = split == "test" and _07_TEST not in NAMED[name]
    split_of: dict[Path, str] = {}
    for part in () if is_blind_test else parts:
        lists = fetch(part.archive).parent
        for stem in read_lines(lists / f"{part.list}.txt"):
            split_of[lists.parent.parent / "Annotations" / f"{stem}.xml"] = part.split
    if lost := next((file for file in split_of if not file.exists()), None):
        raise SsdError(f"{lost} is missing, so this is not the whole of {name}. Unpack it again.")
    labels = voc.read(list(split_of), DataFolder(root, root))
    labels.metric, labels.class_lists = outline(name).metric, [list(classes.VOC)]
    for record in labels.records:
        record.splits = [split_of[record.source]]
    labels.records += _voc12_test(root) if is_blind_test else []
    for record in labels.records:
        record.photo = _voc_photo(record)
    return labels


def _voc12_test(root: Path) -> list[Record]:
    listed = _find(Archive("", "", "VOCdevkit/VOC2012/ImageSets/Main/test.txt"), root)
    if not listed:
        raise SsdError(
            f"VOC2012's test photos need an account at its evaluation server. Unpack them in {root}."
        )
    folder = listed.parents[2] / "Annotations"
    return [Record(folder / f"{stem}.xml", stem, (0, 0), [], stem, ["test"]) for stem in read_lines(listed)]


def _voc_photo(record: Record) -> Path:
    return record.source.parent.parent / "JPEGImages" / f"{record.id}.jpg"


def _find(archive: Archive, root: Path) -> Path | None:
    """The archive's proof, whether `root` is above its top folder, is that folder, or is the one inside."""
    parts = Path(archive.proof).parts
    places = [root / archive.proof, root / "coco" / archive.proof, root / "images" / archive.proof]
    if parts[0] == "VOCdevkit":
        places += [root.joinpath(*parts[1:]), root.resolve().parent.joinpath(*parts[1:])]
    return next((place for place in places if place.exists()), None)
