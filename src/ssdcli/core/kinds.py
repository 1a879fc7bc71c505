"""The choices that flags and arguments offer. It imports nothing heavy, so `--help` can use it."""

from enum import StrEnum

from ssdcli.core.errors import UsageError
from ssdcli.core.wording import suggest


class Metric(StrEnum):
    VOC07 = "voc07"
    VOC12 = "voc12"
    COCO = "coco"


class Precision(StrEnum):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


class Unlabelled(StrEnum):
    BACKGROUND = "background"
    SKIP = "skip"


class OutputFormat(StrEnum):
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"
    COCO = "coco"
    VOC = "voc"
    YOLO = "yolo"


class Target(StrEnum):
    ONNX = "onnx"
    OPENVINO = "openvino"
    NCNN = "ncnn"


def choose[Kind: StrEnum](kind: type[Kind], value: object) -> Kind:
    try:
        return kind(str(value))
    except ValueError:
        raise UsageError(
            f"There is no {kind.__name__.lower()} '{value}'. {suggest(str(value), kind)}"
        ) from None
