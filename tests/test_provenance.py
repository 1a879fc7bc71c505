"""The provenance record: written by `detect` and `eval`, and read by `--resume`, `eval` and `train`."""

import shutil
from pathlib import Path

import pytest
from builders import DOG, contents, load, photo, write, write_labels
from scripted import CLASSES, install_scripted_model, read_json, write_weights

from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError
from ssdcli.core.outputs import OutputGuard
from ssdcli.formats import native
from ssdcli.formats.results import Entry

WEIGHTS = "--weights=model.safetensors"
DETECT = "detect", "images", WEIGHTS


@pytest.fixture(autouse=True)
def _scripted_inputs(monkeypatch):
    install_scripted_model(monkeypatch)
    for name in "abcdef":
        photo(f"images/{name}.png", seed=f"{name}.png")


def save_during_detection(monkeypatch, path, content):
    create_entry = Entry.of
    monkeypatch.setattr(Entry, "of", lambda *x, **frame: write(path, content) and create_entry(*x, **frame))


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_a_label_saved_during_detection_is_kept(ssd, monkeypatch, format):
    path = Path("labels/f.txt" if format == "yolo" else "labels/f.xml")
    save_during_detection(monkeypatch, path, "saved")
    assert "Kept 1 label file" in ssd(*DETECT, f"--format={format}", "--out=labels").err
    assert path.read_text() == "saved"
    (batch,) = read_json("labels/ssd.provenance.json")["batches"]
    assert len(batch["files"]) == 5 and path.name not in batch["files"]


@pytest.mark.parametrize("format", ["json", "coco"])
def test_a_file_saved_during_detection_loses_neither_version(ssd, monkeypatch, format):
    save_during_detection(monkeypatch, "out.json", "saved")
    assert "out.conflict-1.json" in ssd(*DETECT, f"--format={format}", "--out=out.json", code=1).err
    assert Path("out.json").read_text() == "saved" and read_json("out.conflict-1.json")


def test_the_guard_checks_each_replacement_without_hard_links(monkeypatch):
    def fail_link(*arguments, **options):
        raise PermissionError

    path = Path("counts.json")
    OutputGuard().claim("--counts", path, lambda path: False)
    monkeypatch.delattr("os.O_TMPFILE", raising=False)
    monkeypatch.setattr("os.link", fail_link)
    write_file(path, "first"), write_file(path, "second"), write(path, "edited by a user")
    with pytest.raises(SsdError, match="not overwritten"):
        write_file(path, "third")
    assert path.read_text() == "edited by a user"


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_resume_refuses_other_flags_and_redoes_changed_images(ssd, suffix):
    command = *DETECT, f"--out=r.{suffix}", "--class=dog"
    ssd(*command)
    write_weights("other.safetensors", recipe="other")
    for flag in "--class=cat", "--threshold=0.499", "--agnostic-nms", "--tile=640":
        assert "other weights or flags" in ssd(*command, "--resume", flag, code=2).err
    other = "detect", "images", "--weights=other.safetensors", *command[3:]
    assert "weights model.safetensors" in ssd(*other, "--resume", code=2).err
    photo("images/b.png", seed="replaced"), photo("images/g.png")
    assert "in 2 pictures" in ssd(*command, "--resume").err
    ssd(*DETECT, f"--out=fresh.{suffix}", "--class=dog")
    assert Path(f"r.{suffix}").read_bytes() == Path(f"fresh.{suffix}").read_bytes()


def test_results_without_a_record_are_recognized_and_redone(ssd):
    write("r.json", '[\n{"image": "images/a.png", "width": 120, "height": 80, "detections": []}\n]\n')
    assert "without provenance" in ssd(*DETECT, "--out=r.json", "--resume").err
    first, *others = read_json("r.json")
    assert first["detections"] and first["provenance"]["classes"] == CLASSES
    assert all(list(entry) == ["image", "width", "height", "detections", "digest"] for entry in others)
    assert native.is_result(Path("r.json"))


def test_a_record_has_no_path_of_this_machine(ssd):
    ssd(
        "detect",
        "images",
        f"--weights={Path('model.safetensors').absolute()}",
        "--format=coco",
        "--out=l.json",
    )
    assert read_json("l.json")["info"]["provenance"]["weights"] == "model.safetensors"
    assert all(annotation["segmentation"] == [] for annotation in read_json("l.json")["annotations"])


def test_yolo_prelabels_have_the_files_that_datumaro_reads(ssd):
    photo("images/data/g.png")
    ssd(*DETECT, "--class=cat", "--format=yolo", "--out=labels")
    photo("images/h.png")
    ssd(*DETECT, "--class=cat", "--format=yolo", "--out=labels")
    config = dict(line.split(" = ") for line in Path("labels/obj.data").read_text().splitlines())
    assert Path("labels", config["names"]).read_text() == "cat\n" and config["classes"] == "1"
    images = Path("labels", config["prelabels"]).read_text().splitlines()
    assert len(images) == 8
    assert all(Path("labels", image.removeprefix("data/")).with_suffix(".txt").exists() for image in images)
    photo("images/i.png")
    assert (
        "other weights or flags"
        in ssd(*DETECT, "--threshold=0.9", "--format=yolo", "--out=labels", code=2).err
    )


@pytest.mark.parametrize(
    ("settings", "content", "image_directory", "label_directory"),
    [
        ("data.yaml", "train: images/train\nnames: [car, Cat, dog]", "images/train", "labels/train"),
        ("data.yaml", "train: train/images\nnames: {0: car, 1: Cat, 2: dog}", "train/images", "train/labels"),
        ("classes.txt", "car\nCat\ndog\n", "images", "labels"),
        ("obj.names", "car\nCat\ndog\n", "obj", "obj"),
        ("labels/classes.txt", "car\nCat\ndog\n", "images", "labels"),
    ],
)
def test_yolo_prelabels_use_the_datasets_class_list(ssd, settings, content, image_directory, label_directory):
    write(Path("data", settings), content)
    command = "detect", shutil.copytree("images", Path("data", image_directory)), WEIGHTS, "--format=yolo"
    assert "no class 'bird'" in ssd(*command, f"--out=data/{label_directory}", "--class=bird", code=2).err
    assert "Labeling only" in ssd(*command, f"--out=data/{label_directory}").err
    ssd(*DETECT, "--class=dog", "--class=cat", "--out=r.json")
    expected = {Path(x["image"]).name: [y["label"] for y in x["detections"]] for x in read_json("r.json")}
    dataset = load("data")
    assert {name: [x[0].lower() for x in objects] for name, objects in contents(dataset).items()} == expected
    assert all(sample.unlabelled.tolist() == [True, False, False] for sample in dataset.split("all"))
    assert not list(Path("data").rglob("obj.data"))


def test_yolo_prelabels_do_not_name_the_indices_of_other_labels(ssd):
    write("labels/other.txt", "0 0.5 0.5 0.2 0.2\n")
    assert "without a class list" in ssd(*DETECT, "--format=yolo", "--out=labels", code=2).err


def test_yolo_prelabels_are_marked_until_they_are_edited(ssd):
    ssd(*DETECT, "--format=yolo", "--out=images")
    write("images/a.txt", "0 0.5 0.5 0.2 0.2\n")
    Path("images/moved").mkdir()
    for name in "b.png", "b.txt":
        Path("images", name).rename(Path("images/moved", name))
    assert {path.stem for path in load("images").model_labelled} == set("bcdef")
    assert (
        "5 pictures are marked as a model's (model.safetensors)"
        in ssd("eval", "--dataset=images", WEIGHTS).err
    )


def test_classes_that_only_voc_prelabels_have_are_unlabeled_in_other_files(ssd):
    write_labels("voc", "data", {"x.png": [DOG], "y.png": [DOG]})
    ssd("detect", shutil.copytree("images", "data/new"), WEIGHTS, "--format=voc", "--out=data/new")
    dataset = load_dataset_by_name("data")
    assert dataset["x.png"].unlabelled.tolist() == [True, True, False] and dataset["a.png"].unlabelled is None


def load_dataset_by_name(path):
    return {sample.path.name: sample for sample in load(path).split("all")}


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_eval_reads_the_record_of_a_result_file(ssd, suffix):
    write_labels("coco", "images", {f"{name}.png": [DOG] for name in "abcdef"})
    write_weights("model.safetensors", trained_on=load_dataset_by_name("images")["a.png"].digest)
    ssd(*DETECT, "--class=dog", "--threshold=0.2", f"--out=r.{suffix}")
    photo("images/b.png", seed="replaced")
    ssd("eval", "--dataset=images", f"--detections=r.{suffix}", "--out=scores.json")
    scores = read_json("scores.json")
    assert set(scores["caveats"]) == {"seen", "cut", "unknown_classes", "changed_images"}
    assert scores["provenance"]["threshold"] == 0.2 and "cut at 0.20" in scores["protocol"]
