"""The same data under another path, numbering or packaging gives the same result."""

import base64
import json
from pathlib import Path

from builders import DOG, contents, load, names, photo, write, write_labels

from ssdcli.workflows.detect_inputs import Inputs

CAT = ("cat", 60, 10, 100, 50)


def test_result_ids_may_count_from_zero_or_one(ssd):
    write_labels("yolo", "data", {"a.jpg": [DOG, CAT]})

    def score_ids(*ids, code=0):
        rows = zip(ids, ([10, 20, 40, 40], [60, 10, 40, 40]), strict=True)
        write(
            "results.json",
            json.dumps(
                [{"image_id": "a", "category_id": id, "bbox": box, "score": 0.05} for id, box in rows]
            ),
        )
        return ssd("eval", "--dataset=data", "--detections=results.json", "--split=all", code=code)

    assert "mAP 1.0000" in score_ids(0, 1).out and "mAP 1.0000" in score_ids(1, 2).out
    assert "category 2" in score_ids(0, 2, code=1).err and "category 17" in score_ids(1, 17, code=1).err


def test_a_file_under_two_paths_is_one_source():
    photo("images/a.jpg"), photo("images/@eaDir/a.jpg/thumbnail.jpg"), write("clip.mp4", "")
    inputs = Inputs(
        ["images", str(Path("images/a.jpg").resolve()), "clip.mp4", str(Path("clip.mp4").resolve())], print
    )
    assert (len(inputs.pictures), inputs.videos) == (1, [Path("clip.mp4")])


def test_labelme_files_with_embedded_images_need_no_image_files():
    write_labels("labelme", "data", {"train/a.jpg": [DOG], "train/b.jpg": [CAT], "val/c.jpg": [DOG]})
    expected = load("data")
    for path in Path("data").rglob("*.json"):
        image_data = base64.b64encode(path.with_suffix(".jpg").read_bytes()).decode()
        write(path, json.dumps(json.loads(path.read_text()) | {"imageData": image_data}))
        path.with_suffix(".jpg").unlink()
    assert (names(load("data")), contents(load("data"))) == (names(expected), contents(expected))


def test_joined_results_of_different_runs_get_a_caveat(ssd):
    write_labels("voc", "data", {"a.jpg": [DOG], "b.jpg": [DOG]})
    shards = (
        ssd("detect", f"data/{name}.jpg", "--format=jsonl", f"--threshold={threshold}").out
        for name, threshold in (("a", 0.01), ("b", 0.6))
    )
    weak_detection = {"label": "dog", "score": 0.02, "box": [1, 1, 9, 9]}
    weak_entry = {"image": "data/a.jpg", "width": 120, "height": 80, "detections": [weak_detection]}
    write("all.jsonl", "".join(shards) + json.dumps(weak_entry))
    ssd("eval", "--dataset=data", "--detections=all.jsonl", "--split=all", "--out=scores.json")
    caveats = json.loads(Path("scores.json").read_text())["caveats"]
    assert "threshold 0.6" in caveats["mixed_results"] and "Some images lack" in " ".join(caveats.values())


def test_resuming_names_an_image_that_has_moved(ssd):
    photo("inbox/a.jpg")
    ssd("detect", "inbox", "--out=results.json")
    Path("inbox/a.jpg").rename("inbox/b.jpg")
    assert "not there any more" in ssd("detect", "inbox", "--out=results.json", "--resume", code=2).err
