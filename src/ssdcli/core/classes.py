"""When two names mean one class, and the class lists of the public data sets."""

import functools
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from ssdcli.core.types import Array

VOC = (  # noqa: SIM905
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,"
    "pottedplant,sheep,sofa,train,tvmonitor"
).split(",")

COCO = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")

COCO_UNUSED_IDS = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83]  # of the ids from 1 to 90

VOC_AS_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def tidy_name(name: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded_name(name: str) -> str:
    return tidy_name(name).casefold()


def class_key(name: str) -> str:
    """Names with one key are one class, unless a list of classes declares them apart."""
    folded = folded_name(name).replace("_", " ")
    return VOC_AS_COCO.get(folded, folded)


def join_classes(source: Sequence[str], target: Sequence[str]) -> Array:
    """For each class of `source`, its index in `target`, or -1.

    The closest spellings pair up first, and no class pairs twice, so a list that has both K and k keeps
    them apart.
    """
    labels = np.full(len(source), -1, np.int64)
    for key in tidy_name, folded_name, class_key:
        taken = set(labels.tolist())
        free = [(key(name), label) for label, name in enumerate(target) if label not in taken]
        label_of = dict(reversed(free))
        for at in np.flatnonzero(labels < 0).tolist():
            labels[at] = label_of.pop(key(source[at]), -1)
    return labels


def are_cocos(classes: Sequence[str]) -> bool:
    return sorted(map(class_key, classes)) == sorted(COCO)


def find_class(name: str, classes: Sequence[str]) -> int:
    return find_classes([name], classes)[0]


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The index of each name's closest spelling in `classes`, or -1. Several names may share an index."""
    tables = _index_classes(tuple(classes))
    return [next((table[key(name)] for key, table in tables if key(name) in table), -1) for name in names]


@functools.lru_cache(maxsize=8)
def _index_classes(classes: tuple[str, ...]) -> list[tuple[Callable[[str], str], dict[str, int]]]:
    pairs = list(enumerate(classes))[::-1]  # the first of equal keys wins
    return [(key, {key(name): index for index, name in pairs}) for key in (tidy_name, folded_name, class_key)]
