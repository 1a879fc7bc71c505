"""Flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ssdcli.cli.terminal import note
from ssdcli.core import kinds

if TYPE_CHECKING:
    from ssdcli.data.source import Data
    from ssdcli.zoo.locate import Weights as Located


def switch(flag: str, help: str) -> Any:
    return Option(flag, help=help, metavar="")


DATASET_HELP = "A directory, ZIP or annotation file, or voc07, voc12, voc07+12, voc07++12 or coco. "
DATASET_HELP += "May be repeated."
Dataset = Annotated[list[str], Option(help=DATASET_HELP, metavar="D")]
OptionalDataset = Annotated[list[str] | None, Option(help=DATASET_HELP, metavar="D")]
Classes = Annotated[
    list[str] | None, Option("--class", help="Keep only this class. May be repeated.", metavar="NAME")
]
Images = Annotated[Path | None, Option(help="Where the photos are, if not with the labels.", metavar="DIR")]
DataRoot = Annotated[Path | None, Option(help="Where named data sets are kept.", metavar="DIR")]
Unlabelled = Annotated[kinds.Unlabelled | None, Option(help="What a photo without labels is.")]
WEIGHTS_HELP = (
    "A run folder, a weights file, an export, another project's checkpoint, hf:OWNER/MODEL, coco or "
    "builtin. By default the newest finished run under ./runs, else the built-in model."
)
Weights = Annotated[str | None, Option(help=WEIGHTS_HELP, metavar="W")]
Recipe = Annotated[str | None, Option(help="A recipe's name, or a TOML file.", metavar="NAME|FILE")]
Settings = Annotated[
    list[str] | None, Option("--set", help="Change a setting, such as train.lr=0.01.", metavar="KEY=VALUE")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.", metavar="NAME")]
Precision = Annotated[
    kinds.Precision, Option(help="auto uses half precision where the device gains from it.")
]
Tile = Annotated[
    int | None,
    Option(
        min=0, help="Also look at overlapping tiles of this many pixels, for small objects.", metavar="SIZE"
    ),
]
Iou = Annotated[
    float | None,
    Option(min=0, max=1, help="NMS drops a box that overlaps a better one by more than this.", metavar="T"),
]
Json = Annotated[bool, switch("--json", "Print JSON.")]


def data(
    datasets: list[str] | None,
    images: Path | None,
    data_root: Path | None,
    unlabelled: kinds.Unlabelled | None,
    classes: list[str] | None = None,
) -> "Data":
    from ssdcli.data.source import Data, DataSource

    return Data(
        [DataSource(name, images, data_root, unlabelled) for name in dict.fromkeys(datasets or ())],
        classes or (),
    )


def announced(weights: str | None) -> "Located":
    """A command's first line says which weights it takes."""
    from ssdcli.zoo.locate import locate

    located = locate(weights)
    note(f"Weights: {located.description}")
    return located
