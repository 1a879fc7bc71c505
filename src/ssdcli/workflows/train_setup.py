"""What a run needs before its first step: its data, its plan and its model."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssdcli.config.card import Card, Training
from ssdcli.config.overrides import Overrides, requested_recipe
from ssdcli.config.plan import DataFacts, Plan, make_plan, resume_plan
from ssdcli.core import classes
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.problems import Fault
from ssdcli.core.types import Progress
from ssdcli.data import named
from ssdcli.data.dataset import Dataset
from ssdcli.data.mix import mix
from ssdcli.data.perceptual_hash import compute_hashes, decode_hashes, encode_hashes
from ssdcli.data.source import Data
from ssdcli.data.splits import restore_split
from ssdcli.data.summary import training_facts
from ssdcli.models.backbones.timm_models import normalisation
from ssdcli.models.build import build_model
from ssdcli.models.joined import join, own_part
from ssdcli.models.protocol import Model, State
from ssdcli.models.weights import read_weights
from ssdcli.training.distributed import World
from ssdcli.training.events import Checked, Listener, Note
from ssdcli.training.machine import ThisMachine
from ssdcli.training.run_folder import LOADER_VERSION, Checkpoint, Origin, RunFolder, fingerprint, new_folder
from ssdcli.workflows.train_data import load_training_data
from ssdcli.zoo.locate import BUILTIN, locate

NO_DETECTOR = ("auto", "imagenet", "random")  # starts that are not weights files
MAX_HASHED_IMAGES = 50_000  # each adds 16 bytes to the weights, and a comparison to every scored image


@dataclass(frozen=True)
class Setup:
    run: RunFolder
    data: Data
    dataset: Dataset | None  # None in a dry run on a set that is not downloaded yet
    outline: named.Outline
    plan: Plan
    model: Model
    start: str  # in words
    checkpoint: Checkpoint | None = None


def new(
    data: Data | None,
    overrides: Overrides,
    out: Path | None,
    dry_run: bool,
    world: World,
    listen: Listener,
    progress: Progress,
) -> Setup:
    if not data or not (data.sources or data.extra_photos):
        raise UsageError("Pass --dataset to start a run, or --resume to go on with one.")
    start = _read_start(str(overrides.weights or "auto"))
    start_card = start[1].own if start else None
    data = _inherit_kept_classes(data, start, listen)
    # The recipe is built once more when the classes are known, but a typo must not wait for the data.
    name = requested_recipe(overrides, data.is_named, start=start_card).name
    run = RunFolder(new_folder(out, data, name))

    wanted = ((x, named.missing_archives(x.dataset, x.root)) for x in data.sources if dry_run and x.is_named)
    absent, archives = next(((source, archives) for source, archives in wanted if archives), (None, []))
    if absent and not data.is_named:
        name = absent.dataset
        raise UsageError(
            f"--dry-run downloads nothing, and a mix needs {name}. Run `ssd check {name}` first."
        )
    if absent:
        urls = ", ".join(archive.url for archive in archives)
        listen(Note(f"Would download to {absent.root}: {urls}", False))
        dataset, outline = None, named.outline(absent.dataset)
    else:
        dataset = _load(data, world, listen, progress)
        dataset.require_usable()
        outline = _outline(dataset)
    recipe = requested_recipe(overrides, data.is_named, classes.are_cocos(outline.classes), start_card)
    facts = (
        training_facts(dataset, recipe.detect.tile)
        if dataset
        else DataFacts(outline.pictures, has_val=outline.held_out == "val")
    )
    plan = make_plan(recipe, overrides, facts, ThisMachine(world, outline.classes))
    if recipe.augment.flip == "auto" and not plan.augment.flip:
        listen(Note("Pictures are not flipped, since a mirror would turn one class into another.", False))
    with world.local_main_first():
        if not start:  # the recipe may name one
            start = _read_start(plan.train.start)
            data = _inherit_kept_classes(data, start, listen)
        model, words = _new_model(plan, data, outline.classes, dataset, start, dry_run)
    return Setup(run, data, dataset, outline, plan, model, words)


def resumed(
    folder: Path,
    data: Data | None,
    overrides: Overrides,
    out: Path | None,
    world: World,
    listen: Listener,
    progress: Progress,
) -> Setup:
    if out and out.resolve() != folder.resolve():
        raise UsageError("--resume goes on in the run's own folder. Leave out --out.")
    run = RunFolder(folder)
    origin = run.origin()
    checkpoint = run.checkpoint(origin.recipe.train.steps)
    if data and any(classes.find_class(name, origin.data.keep) < 0 for name in data.keep):
        raise UsageError(
            f"--resume goes on with the run's own --keep. Start a new run with --weights {folder}."
        )
    # The data may have moved.
    data = (
        dataclasses.replace(
            origin.data, **{name: value for name, value in vars(data).items() if value and name != "keep"}
        )
        if data
        else origin.data
    )
    dataset = _load(data, world, listen, progress)
    # Format 1 took any number of a COCO file's empty pictures for background, and asked nobody.
    dataset.require_usable(despite=[Fault.MANY_UNLABELLED] * (origin.format == 1))
    restore_split(dataset, run.path)
    if not run.result() and fingerprint(dataset) != origin.fingerprint:
        _accept_changed_labels(run, origin, dataset, checkpoint, listen)
    outline = _outline(dataset)
    plan = resume_plan(
        origin.recipe, overrides, outline.pictures, ThisMachine(world, outline.classes), folder
    )
    if checkpoint:
        model, words = build_model(checkpoint.card), f"step {checkpoint.history.step} of this run"
    elif run.result():
        model, words = build_model(Card.of(plan, outline.classes)), ""
    else:
        model, words = _new_model(
            plan, data, outline.classes, dataset, _read_start(plan.train.start), dry_run=False
        )
    return Setup(run, data, dataset, outline, plan, model, words, checkpoint)


def _accept_changed_labels(
    run: RunFolder, origin: Origin, dataset: Dataset, checkpoint: Checkpoint | None, listen: Listener
) -> None:
    """Only for a run whose release read some label files in another way. It keeps its photos."""
    is_older = origin.format == 1 or origin.loader_version < LOADER_VERSION
    if is_older and checkpoint and set(dataset.classes) < set(checkpoint.card.own.classes):
        # That release took names such as __ignore__ for classes.
        dataset.splits, dataset.classes = (
            mix([dataset], checkpoint.card.own.classes).splits,
            checkpoint.card.own.classes,
        )
    if is_older and checkpoint and checkpoint.card.own.classes in (dataset.classes, ["object"]):
        trained_on = checkpoint.card.training.digests
        if same_photos := [sample for sample in dataset.splits["train"] if sample.digest in trained_on]:
            dataset.splits["train"] = same_photos
            listen(Note("The labels have changed, or are read better now. The run goes on with these."))
            return
    raise SsdError(
        f"The training photos or labels are not those that {run.path} began with. "
        f"Put those back, or start a new run from this one with --weights {run.path}."
    )


def _load(data: Data, world: World, listen: Listener, progress: Progress) -> Dataset:
    with world.local_main_first():
        dataset = load_training_data(
            data, str(world.device), lambda text: listen(Note(text, False)), progress
        )
    listen(Checked(dataset))
    return dataset


def _outline(dataset: Dataset) -> named.Outline:
    return named.Outline(dataset.classes, len(dataset.splits["train"]), dataset.held_out, dataset.metric)


def _teacher_name(weights: str) -> str:
    """For the card, which travels: without this machine's folders."""
    return Path(weights).resolve().name if Path(weights).exists() else weights


def _read_start(start: str) -> tuple[State, Card] | None:
    return None if start in NO_DETECTOR else read_weights(locate(start).path)


def _inherit_kept_classes(data: Data, start: tuple[State, Card] | None, listen: Listener) -> Data:
    """The classes that `start` keeps stay kept. With --class, only those that it names do."""
    kept = [name for part in start[1].kept for name in part.classes] if start else []
    kept = [name for name in kept if classes.find_class(name, data.keep) < 0]
    dropped = [name for name in kept if data.classes and classes.find_class(name, data.classes) < 0]
    if dropped:
        listen(Note(f"--class drops the kept classes {', '.join(dropped)}. Pass --keep to retain them."))
    return dataclasses.replace(data, keep=[*data.keep, *(name for name in kept if name not in dropped)])


def _hash_training_images(dataset: Dataset | None, earlier: list[Training]) -> str:
    """The perceptual hashes of this run's training images, and those of the weights that it starts from."""
    thumbnails = []
    if dataset and len(samples := dataset.splits["train"]) <= MAX_HASHED_IMAGES:
        thumbnails = [dataset.photos[sample.path].thumbnail for sample in samples]
    inherited = decode_hashes("".join(training.perceptual_hashes for training in earlier))
    return encode_hashes(np.concatenate([compute_hashes(thumbnails)[:, 0], inherited]))


def _new_model(
    plan: Plan,
    data: Data,
    class_names: list[str],
    dataset: Dataset | None,
    start: tuple[State, Card] | None,
    dry_run: bool,
) -> tuple[Model, str]:
    """Also returns its start in words."""
    scaling = {"mean": start[1].mean, "std": start[1].std} if start else normalisation(plan.model)
    keep_from = (start or read_weights(BUILTIN)) if data.keep else None
    earlier = [weights[1].training for weights in (start, keep_from) if weights]
    card = Card.of(plan.portable, class_names, **scaling).with_training(
        trained_on="".join(
            sorted((dataset.training_digests if dataset else set()).union(*(x.digests for x in earlier)))
        ),
        perceptual_hashes=_hash_training_images(dataset, earlier),
        made_split=bool(dataset and dataset.made_split),
        teacher=data.teacher and _teacher_name(data.teacher),
    )
    model = build_model(card, plan.train.seed)
    if start:
        known = model.start_from(*own_part(*start))
        words = f"{locate(plan.train.start).description}; it knows {known} of the classes"
    elif plan.train.start == "random":
        words = "random weights"
    else:
        words = "the backbone's ImageNet weights"
        if not dry_run:
            model.load_imagenet(plan.train.backbone_file)
    return join(model, data.keep, *keep_from, build_model) if keep_from else model, words
