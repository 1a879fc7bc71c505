import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from builders import DOG, TINY, coco_json, photo, voc_xml, write

from ssdcli.data import named
from ssdcli.models.weights import read_weights


def voc_archive(year, lists):
    folder = Path("source/VOCdevkit", year)
    for name, stems in lists.items():
        write(folder / f"ImageSets/Main/{name}.txt", "\n".join(stems))
        for stem in stems:
            write(folder / f"Annotations/{stem}.xml", voc_xml([DOG]))
            photo(folder / f"JPEGImages/{stem}.jpg")
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.add("source/VOCdevkit", "VOCdevkit")
    shutil.rmtree("source")
    return content.getvalue()


def zip_archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files[self.path[1:]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.asked.append((self.path[1:], start))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cut])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    labels = {
        f"annotations/instances_{s}2017.json": json.dumps(coco_json({"a.jpg": [DOG]}))
        for s in ("train", "val")
    }
    contents = {
        "VOC2007 trainval": voc_archive("VOC2007", {"trainval": ["a", "b"]}),
        "VOC2007 test": voc_archive("VOC2007", {"test": ["c"]}),
        "VOC2012 trainval": voc_archive(
            "VOC2012", {"trainval": ["d", "e", "f"], "train": ["d", "e"], "val": ["f"]}
        ),
        "COCO train": zip_archive({"train2017/a.jpg": photo("1.jpg").read_bytes()}),
        "COCO val": zip_archive({"val2017/a.jpg": photo("2.jpg").read_bytes()}),
        "COCO labels": zip_archive(labels),
    }
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cut, server.ranges = {}, [], None, True
        for key, archive in named.ARCHIVES.items():
            server.files[archive.name] = contents[key]
            md5 = archive.md5 and hashlib.md5(contents[key]).hexdigest()
            url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
            monkeypatch.setitem(named.ARCHIVES, key, archive._replace(url=url, md5=md5))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def counts(ssd, name, root="root"):
    splits = json.loads(ssd("check", name, "--data-root", root, "--json").out)["splits"]
    return {split: entry["images"] for split, entry in splits.items()}


def test_every_name_and_each_archive_only_once(ssd, server):
    assert counts(ssd, "voc07") == {"train": 2, "test": 1}
    assert counts(ssd, "voc12") == {"train": 2, "val": 1}
    assert counts(ssd, "voc07+12") == counts(ssd, "voc07+12", "root/VOCdevkit") == {"train": 5, "test": 1}
    assert counts(ssd, "voc07++12") == {"train": 6}
    assert counts(ssd, "coco") == counts(ssd, "coco", "root/coco") == {"train": 1, "val": 1}
    assert sorted(name for name, _ in server.asked) == sorted(server.files)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["voc12", "coco"])
def test_an_interrupted_download_is_not_whole_and_goes_on(ssd, server, name, ranges):
    server.cut, server.ranges = 300, ranges
    assert "Run again" in ssd("check", name, "--data-root", "root", code=1).err
    assert [path.suffix for path in Path("root").rglob("*") if path.is_file()] == [".partial"]
    server.cut = None
    assert counts(ssd, name)["val"] == 1
    assert server.asked[1][1] == (300 if ranges else 0)


@pytest.mark.parametrize(("name", "key"), [("voc12", "VOC2012 trainval"), ("coco", "COCO val")])
def test_a_wrong_checksum_keeps_nothing(ssd, server, name, key):
    file = named.ARCHIVES[key].name
    whole = server.files[file]
    server.files[file] = whole[:900] + b"\1\2\3" + whole[903:]
    assert "damaged" in ssd("check", name, "--data-root", "root", code=1).err
    assert named.missing_archives(name, Path("root")) == [named.ARCHIVES[key]]
    server.files[file] = whole
    assert counts(ssd, name)["val"] == 1


def test_nothing_is_chosen_on_a_test_split(ssd, server):
    ssd("train", "--dataset=voc07+12", "--data-root=root", "--recipe=lite", *TINY, "--epochs=4", "--out=run")
    card = read_weights(Path("run/best.safetensors"))[1]
    assert (card.training.step, card.threshold, card.training.scores["split"], len(card.classes)) == (
        4,
        0.5,
        "test",
        20,
    )
    server.asked.clear()
    assert (
        "on test, 1 picture (VOC2007"
        in ssd("eval", "--dataset=voc07+12", "--data-root=new", "--weights=run").out
    )
    assert server.asked == [("VOCtest_06-Nov-2007.tar", 0)]
