"""Each command and Python call at a usual size and at ten times that: whole process, with peak memory."""

import argparse
import contextlib
import functools
import sys
import tempfile
from pathlib import Path

import inputs
from timing import SSD, peak_memory

from ssdcli.data.load import load_dataset
from ssdcli.data.source import DataSource

SCORE = "eval --dataset {}/data --split all --detections {}/found.json"
PYTHON_SCORE = "ssdcli.evaluate('{}/data', detections='{}/found.json', split='all', report='report.html')"
# The command, what makes its input, and the usual size of that.
ROWS = {
    "detect": ("detect {} --weights builtin", inputs.photos, 200),
    "tiles": ("detect {} --weights builtin --tile 640", inputs.collage, 10),
    "check": ("check {}/data", inputs.labelled, 500),
    "report": (f"{SCORE} --metric voc12 --report report.html", inputs.labelled, 500),
    "report-coco": (f"{SCORE} --metric coco --report report.html", inputs.labelled, 500),
    "crowds": (f"{SCORE} --metric voc12", inputs.crowded, 300),
    "crowds-coco": (f"{SCORE} --metric coco", inputs.crowded, 300),
    "fit": ("priors --dataset {}/data --fit --out fitted.toml", inputs.crowded, 300),
    "suspects": ("check {}/data --weights builtin", inputs.crowded, 300),
    "plan": ("train --dataset {}/data --dry-run", inputs.labelled, 500),
    "py-detect": ("ssdcli.detect('{}', 'builtin', out='found.json')", inputs.photos, 200),
    "py-stream": ("list(ssdcli.Detector.load('builtin').stream('{}'))", inputs.photos, 200),
    "py-check": ("ssdcli.check('{}/data')", inputs.labelled, 500),
    "py-report-coco": (PYTHON_SCORE, inputs.labelled, 500),
    "py-fit": ("ssdcli.priors('{}/data', fit='fitted.toml')", inputs.crowded, 300),
    "py-plan": ("ssdcli.train('{}/data', dry_run=True)", inputs.labelled, 500),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dataset", required=True, type=lambda path: Path(path).resolve(), help="VOC's photos")
parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
options = parser.parse_args()
samples = load_dataset(DataSource(str(options.dataset))).split("all")


@functools.cache
def made(make: object, size: int) -> Path:
    return make(Path(f"{make.__name__}{size}"), samples, size)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for row in options.rows:
        command, make, usual = ROWS[row]
        for size in usual, 10 * usual:
            text = command.replace("{}", str(made(make, size)))
            call, typed = (sys.executable, "-c", f"import ssdcli; {text}"), (*SSD, *text.split())
            seconds, megabytes = peak_memory(*(call if row.startswith("py-") else typed))
            print(f"{row}, {make.__name__} {size:,}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
