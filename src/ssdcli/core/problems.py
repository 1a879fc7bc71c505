"""Everything that can be wrong or surprising in a data set, and what is done about it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Effect(Enum):
    NOTED = ""
    DROPS_BOX = "the box is dropped"
    SKIPS_PICTURE = "the picture is skipped"
    SKIPS_FILE = "this file is skipped"
    STOPS = "training stops"


NOTED, DROPS_BOX, SKIPS_PICTURE, SKIPS_FILE, STOPS = Effect


class Fault(Enum):
    """Its words, its effect, and what is done about it or, if it stops training, the remedy."""

    # Label files
    DAMAGED_FILE = "damaged label file", SKIPS_PICTURE
    SHARED_CATEGORY_ID = "two categories have one id", STOPS, "give each its own"
    SHARED_PICTURE_ID = "two pictures have one id", STOPS, "give each its own"
    BOX_OF_NO_PICTURE = "box of a picture that is not listed", DROPS_BOX
    UNKNOWN_CLASS = "box of an unknown class", STOPS, "add it to the list of classes"
    NO_CLASS_NAMES = "no data.yaml, obj.names or classes.txt", NOTED, "classes are named by number"
    RIVAL_SETTINGS = "settings files or lists of classes disagree", STOPS, "pass the right file"
    NEARER_CLASS_LIST = "class list near the labels has another order", NOTED, "its names are used for them"
    UNUSED_CLASS_LIST = "class list differs from the settings file", NOTED, "the settings file is used"
    CONFLICTING_CLASS_LISTS = (
        "class list near the labels contradicts the settings file",
        STOPS,
        "correct or remove one of the two",
    )
    LANDMARKS = "rows have points after the box", NOTED, "the box is used"
    LANDMARKS_OR_POLYGONS = (
        "rows may be polygons, or boxes with landmarks",
        STOPS,
        "add 'task: segment' for polygons or 'task: pose' for landmarks to data.yaml",
    )
    EXTRA_COLUMN = "rows have a sixth column", NOTED, "set extra_column in data.yaml to read it otherwise"
    AMBIGUOUS_EXTRA_COLUMN = (
        "the sixth column may be an angle, a score or a track id",
        STOPS,
        "add 'extra_column: degrees' (or radians, score, track_id) to data.yaml",
    )
    UNKNOWN_SHAPE = "unknown shape type", NOTED, "the box around its points is used, if it has any"
    UNKNOWN_FIELD = "unknown field in an object", NOTED, "it is not applied, so check the boxes with --draw"
    GROUPED_RECTANGLES = "rectangles of one class share a group", NOTED, "each is an object"
    MASKS_ARE_OBJECTS = (
        "every RLE mask has iscrowd=1",
        NOTED,
        'each is an object; for crowds, add "iscrowd_masks": "crowds" to the file',
    )
    MASKS_ARE_CROWDS = (
        "many RLE masks have iscrowd=1",
        NOTED,
        'they are ignore regions; for single objects, add "iscrowd_masks": "objects" to the file',
    )
    AMBIGUOUS_MASKS = (
        "RLE masks with iscrowd=1 may be single objects or crowds",
        STOPS,
        'add "iscrowd_masks": "objects" or "iscrowd_masks": "crowds" at the top level of the file',
    )
    MODEL_LABELLED = "labels are marked as a model's", NOTED, "they are used, so correct them first"
    SPELLINGS = "class spelt in several ways", NOTED, "they are one class"
    LOOK_ALIKES = "two class names are almost the same", NOTED, "they stay two classes, so mend any typo"
    # Lists of splits
    ENTRY_WITHOUT_PHOTOS = "a split's entry names no photos", NOTED, "it is passed over"
    LISTED_NOT_FOUND = "listed, but has no label file or no photo", SKIPS_PICTURE
    NOT_LISTED = "in no list or entry that names a split", SKIPS_PICTURE
    UNUSED_LIST = "list of pictures that is no split's own", NOTED, "it is passed over"
    RIVAL_LISTS = "several lists for one split", STOPS, "name the right one train.txt, val.txt or test.txt"
    VAL_IS_TRAIN = "val names the training photos", NOTED, "a split is made"
    UNREAD_VAL = "validation folder has no readable labels", NOTED, "a split is made instead"
    # Photos
    PHOTO_NOT_FOUND = "photo not found", SKIPS_PICTURE
    LABEL_ELSEWHERE = "photo's label file lies in another split's folder", SKIPS_PICTURE
    RIVAL_PHOTOS = "several photos fit a label", STOPS, "pass --images"
    RIVAL_LABEL_FILE = "photo has another label file", SKIPS_FILE
    LISTED_TWICE = "photo is listed twice", NOTED, "its boxes are joined"
    RIVAL_LABELS = "photo is labelled in two ways", STOPS, "pass one file"
    UNREADABLE_PHOTO = "photo cannot be read", SKIPS_PICTURE
    MORE_PAGES = "file holds several pictures", NOTED, "only the first is used"
    BLANK_PHOTO = "photo's values lie outside the others' range", NOTED, "it looks almost blank"
    DRAWN_IMAGE = "image without labels was drawn by ssd", SKIPS_PICTURE
    UNLABELLED_SKIPPED = "photo has no label file or no box", NOTED, "not labelled yet, so skipped"
    UNLABELLED_BACKGROUND = "photo has no label file or no box", NOTED, "used as background"
    MANY_UNLABELLED = (
        "many photos have no label file or no box",
        STOPS,
        "pass --unlabelled background if they show no objects, or --unlabelled skip",
    )
    # Boxes against their photo
    STORED_PIXELS = "labelled before the EXIF rotation", NOTED, "boxes are turned upright"
    UNKNOWN_ROTATION = (
        "some labels follow the EXIF rotation and some do not; these do not tell",
        SKIPS_PICTURE,
    )
    RESIZED = "photo was resized after labelling", NOTED, "boxes are scaled with it"
    WRONG_SIZE = "recorded size does not fit: turned, cropped or resized photo", SKIPS_PICTURE
    # Boxes
    NO_CLASS = "box without a class", DROPS_BOX
    NOT_A_NUMBER = "box with a missing or non-numeric corner", DROPS_BOX
    SWAPPED_CORNERS = "corners in the wrong order", NOTED, "they are put in order"
    NO_AREA = "box with no area", DROPS_BOX
    REPEATED = "box is repeated exactly", NOTED, "it counts once"
    OUTSIDE = "box reaches outside the picture", NOTED, "it is clipped"
    FAR_OUTSIDE = "box far outside the picture: wrong units or resized photos", DROPS_BOX
    MOSTLY_OUTSIDE = "boxes far outside the picture: wrong units or resized photos", SKIPS_PICTURE
    ALL_TINY = "all boxes are under one pixel: wrong units", SKIPS_PICTURE
    NO_BOX_LEFT = "no usable box is left", SKIPS_PICTURE
    MOST_DO_NOT_FIT = (
        "most labels do not fit their photos",
        STOPS,
        "check the units, or use the photos that were labelled",
    )
    # Splits
    NOTHING_TO_TRAIN_ON = (
        "no objects to train on",
        STOPS,
        "add labelled training photos; a file or folder named val or test is not trained on",
    )
    ONE_SOURCE = "most photos are of one scene", NOTED, "they are split in runs, so scores will flatter"
    SAME_PHOTO = "same photo in train and a held-out split", NOTED, "kept, and left out of map_unseen"
    TWIN = "held-out photo has a twin in train", NOTED, "kept, and left out of map_unseen"
    CLASS_NOT_TRAINED = "class has no training object", NOTED, "it cannot be learnt"
    CLASS_NOT_SCORED = "class has no validation object", NOTED, "it gets no score"

    def __init__(self, text: str, effect: Effect, advice: str = "") -> None:
        self.text, self.effect, self.advice = text, effect, advice

    @property
    def action(self) -> str:
        return ": ".join(filter(None, (self.effect.value, self.advice)))


@dataclass(frozen=True, slots=True)
class Problem:
    kind: Fault
    file: str
    detail: str = ""

    @property
    def fatal(self) -> bool:
        return self.kind.effect is STOPS

    @property
    def loses_labels(self) -> bool:
        return self.kind.effect in (DROPS_BOX, SKIPS_PICTURE, SKIPS_FILE)

    @property
    def place(self) -> str:
        return f"{self.file}: {self.detail[:200]}" if self.detail else self.file

    def as_json(self) -> dict[str, Any]:
        words = {"kind": self.kind.text, "action": self.kind.action, "file": self.file, "detail": self.detail}
        return words | {"fatal": self.fatal, "loses_labels": self.loses_labels}


def grouped(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Repeats under one heading each, the fatal ones first."""
    groups = defaultdict(list)
    for problem in sorted(problems, key=lambda problem: (not problem.fatal, problem.kind.text)):
        groups[problem.kind].append(problem)
    return {f"{len(own):,} x {kind.text}: {kind.action}": own for kind, own in groups.items()}
