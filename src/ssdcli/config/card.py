"""The description that travels with a set of weights, as metadata in weights files and exports."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError

from ssdcli.config.schema import (
    AugmentConfig,
    DetectConfig,
    Fraction,
    LossConfig,
    ModelConfig,
    Natural,
    Positive,
    PriorConfig,
    Recipe,
    Section,
)
from ssdcli.core.errors import SsdError
from ssdcli.core.types import DIGEST_LENGTH

FORMAT = 2
METADATA_KEY = "ssd"
UNKNOWN_TO_US = ("extra_forbidden", "literal_error", "enum")  # among Pydantic's kinds of error


class Training(Section):
    """How the weights came about. Running them needs none of it."""

    model_config = ConfigDict(extra="ignore")

    recipe: str = "custom"
    loss: LossConfig | None = None  # these two are where fine-tuning starts
    augment: AugmentConfig | None = None
    step: Natural = 0
    scores: dict[str, Any] = Field(default_factory=dict)
    teacher: str | None = None  # it labelled some of the photos
    made_split: bool = False  # the validation pictures were set aside by us
    trained_on: str = ""  # the digests of the training photos, joined; exports have none
    # Of the same images, for their near-duplicates. Optional: the built-in models and exports have none.
    perceptual_hashes: Annotated[str, Field(pattern="^([0-9a-f]{16})*$")] = ""

    @property
    def digests(self) -> set[str]:
        starts = range(0, len(self.trained_on), DIGEST_LENGTH)
        return {self.trained_on[at : at + DIGEST_LENGTH] for at in starts}


class Kept(Section):
    """An earlier model that runs beside a new one, for some of its classes."""

    card: "Card"
    classes: Annotated[list[str], Field(min_length=1)]


class Card(Section):
    """All that is needed to run the weights, and in `training` the rest."""

    format: int = FORMAT
    classes: Annotated[list[str], Field(min_length=1)]
    model: ModelConfig
    priors: PriorConfig
    detect: DetectConfig
    background: bool  # softmax with output 0 as background; else one sigmoid a class
    spare_outputs: Natural = 0  # after the classes: in the softmax, never reported
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)  # RGB from 0 to 255
    std: tuple[Positive, Positive, Positive] = (58.395, 57.12, 57.375)
    threshold: Fraction = 0.5  # for showing detections; scoring uses `detect.min_score`
    # If not 0, torch takes each picture at a size of its own: this shorter side, within that longer one.
    short_side: Annotated[int, Field(ge=0, le=4096)] = 0
    long_side: Annotated[int, Field(ge=0, le=4096)] = 0
    kept: list[Kept] = Field(default_factory=list)
    learnt: Natural = 0  # with `kept`: the network that this card describes has only these first classes
    training: Training = Training()

    @classmethod
    def of(cls, recipe: Recipe, classes: list[str], **fields: Any) -> "Card":
        return cls(
            classes=["object"] if recipe.model.class_agnostic else classes,
            model=recipe.model,
            priors=recipe.priors,
            detect=recipe.detect,
            background=recipe.loss.background,
            training=Training(recipe=recipe.name, loss=recipe.loss, augment=recipe.augment),
            **fields,
        )

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, path: Path) -> "Card":
        if not metadata or METADATA_KEY not in metadata:
            raise SsdError(f"{path} was not written by ssd: it has no model description. Pass a run folder.")
        damaged = SsdError(f"The model description in {path} is damaged. Copy the file again.")
        try:
            fields = json.loads(metadata[METADATA_KEY])
            if fields["format"] > FORMAT:
                raise from_newer_release(path, f"format {fields['format']}")
            return cls.model_validate(_with_readable_training(_migrate(fields)))
        except ValidationError as failure:
            errors = failure.errors()
            if all(error["type"] in UNKNOWN_TO_US for error in errors):
                raise from_newer_release(path, ".".join(map(str, errors[0]["loc"]))) from None
            raise damaged from None
        except (ValueError, KeyError, TypeError):
            raise damaged from None

    def metadata(self) -> dict[str, str]:
        return {METADATA_KEY: self.model_dump_json()}

    def with_training(self, **facts: Any) -> "Card":
        return self.model_copy(update={"training": self.training.model_copy(update=facts)})

    def with_detect(self, **settings: Any) -> "Card":
        return self.model_copy(update={"detect": self.detect.model_copy(update=settings)})

    @property
    def own(self) -> "Card":
        """Without the kept models."""
        classes = self.classes[: self.learnt] if self.kept else self.classes
        return self.model_copy(update={"classes": classes, "kept": [], "learnt": 0})

    @property
    def outputs(self) -> int:
        return self.background + len(self.classes) + self.spare_outputs


def from_newer_release(path: Path, sign: str) -> SsdError:
    return SsdError(
        f"{path} was written by a newer release of ssd: this one does not know its {sign}. Upgrade ssd."
    )


def _migrate(fields: dict[str, Any]) -> dict[str, Any]:
    if fields["format"] == 1:  # it had the facts of training among the others
        training = {key: fields.pop(key) for key in Training.model_fields if key in fields}
        fields |= {"format": 2, "training": training}
    return fields


def _with_readable_training(fields: dict[str, Any]) -> dict[str, Any]:
    """A loss from a newer release must not keep us from running the weights."""
    try:
        Training.model_validate(fields.get("training", {}))
    except ValidationError as failure:
        unreadable = {error["loc"][0] for error in failure.errors() if error["loc"]}
        fields["training"] = {key: fields["training"][key] for key in set(fields["training"]) - unreadable}
    return fields
