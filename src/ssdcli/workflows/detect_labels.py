"""`ssd detect --format voc` and `yolo`: a label file for each image. No existing label is replaced."""

from pathlib import Path

from ssdcli.core.atomic import create_file, encode_text, write_file
from ssdcli.core.classes import join_classes
from ssdcli.core.errors import UsageError
from ssdcli.core.files import peek
from ssdcli.core.kinds import OutputFormat
from ssdcli.core.outputs import OutputGuard, never
from ssdcli.core.wording import counted
from ssdcli.formats import prelabels
from ssdcli.formats.prelabel_manifest import Manifest, Prelabel, read_manifest, write_manifest
from ssdcli.formats.provenance import DIRECTORY_SIDECAR, compute_digest, is_sidecar
from ssdcli.formats.results import Entry
from ssdcli.workflows.detect_run import Detection, create_run_provenance, detect_with_digests


class LabelFolder:
    """Continues where labels exist, if the same weights and flags wrote them."""

    def __init__(self, out: Path, format: OutputFormat, run: Detection, guard: OutputGuard) -> None:
        self.out, self.run, self.is_yolo = out, run, format is OutputFormat.YOLO
        self.provenance = create_run_provenance(run)
        suffix = ".txt" if self.is_yolo else ".xml"
        self.keys = {image: run.relative(image).with_suffix(suffix).as_posix() for image in run.pictures}
        self.files = {image: out / key for image, key in self.keys.items()}
        self.done = {image for image, path in self.files.items() if path.exists()}
        if self.done and len(self.done) == len(self.files):
            raise UsageError(
                f"--out: {out} has labels for all these pictures, and labels are never overwritten."
            )
        self.class_indices: dict[str, int] = {}
        self.side_files: dict[Path, str] = {}
        guard.claim_all("--out", self.files.values(), lambda path: True)  # `create_file` replaces nothing
        guard.claim("--out", out / DIRECTORY_SIDECAR, is_sidecar)
        if self.is_yolo:
            self._choose_class_indices()
            guard.claim_all("--out", self.side_files, never)
            if self.side_files or self._has_image_list():
                guard.claim("--out", out / prelabels.IMAGE_LIST, lambda path: self._has_image_list())

    def write(self) -> None:
        self._check_existing_labels()
        if self.run.was_stopped:
            return
        for path, text in self.side_files.items():
            write_file(path, text)
        images = [image for image in self.files if image not in self.done]
        # The record precedes the labels, so that a kill leaves none without it.
        self._update_manifest({self.keys[image]: self._create_prelabel(image) for image in images}, set())
        written: Manifest = {}
        conflicts: list[Path] = []
        try:
            for entry in detect_with_digests(self.run, images):
                path, content = self.files[entry.image], self._format_label(entry)
                if create_file(path, content):
                    digests = entry.digest, compute_digest(content)
                    written[self.keys[entry.image]] = self._create_prelabel(entry.image, *digests)
                else:
                    conflicts.append(path)
        finally:
            self._update_manifest(written, {self.keys[image] for image in images})
        if conflicts:
            count = counted(len(conflicts), "label file")
            self.run.note(
                f"Kept {count} that another program saved during detection, such as {conflicts[0]}."
            )

    def how_to_go_on(self) -> str:
        return "Their labels are written. To go on, repeat the command."

    def _choose_class_indices(self) -> None:
        """Uses the class list of the dataset that --out is in, or else starts a list."""
        from ssdcli.formats.prelabel_classes import find_class_list  # the YAML parser delays start-up

        classes = self.provenance.classes
        if not (settings := find_class_list(self.out, self.files)):
            self.class_indices = {name: index for index, name in enumerate(classes)}
            texts = prelabels.format_yolo_settings(classes)
            self.side_files = {self.out / name: text for name, text in texts.items()}
            return
        indices, labels = list(settings.names), join_classes(classes, list(settings.names.values()))
        self.class_indices = {
            x: indices[label] for x, label in zip(classes, labels, strict=True) if label >= 0
        }
        missing = [name for name in classes if name not in self.class_indices]
        if missing and (self.run.request.classes or not self.class_indices):
            raise UsageError(
                f"--out: the dataset's class list {settings.file} has no class '{missing[0]}'. "
                "Append it to that list, or choose another --out."
            )
        if missing:
            self.provenance = self.provenance._replace(classes=tuple(self.class_indices), is_filtered=True)
            self.run.note(f"Labeling only the classes in {settings.file}: {', '.join(self.class_indices)}.")

    def _check_existing_labels(self) -> None:
        """A label without a record must equal the one that this run would write."""
        manifest = read_manifest(self.out)
        for image in sorted(self.done):
            prelabel = manifest.get(self.keys[image])
            if prelabel and (difference := prelabel.provenance.describe_difference(self.provenance)):
                raise UsageError(
                    f"--out: {self.files[image]} was made with other weights or flags ({difference}), and "
                    "labels are never overwritten. Pass those, or choose another --out."
                )
        for entry in self.run.of_pictures(sorted(x for x in self.done if self.keys[x] not in manifest)):
            if (path := self.files[entry.image]).read_bytes() != self._format_label(entry):
                raise UsageError(
                    f"--out: {path} holds other labels, and labels are never overwritten. "
                    "Choose another name."
                )

    def _format_label(self, entry: Entry) -> bytes:
        if self.is_yolo:
            return encode_text(prelabels.format_yolo(entry, self.class_indices))
        return encode_text(prelabels.format_voc(entry))

    def _create_prelabel(self, image: str, *digests: str) -> Prelabel:
        return Prelabel(self.provenance, self.run.relative(image).as_posix(), *digests)

    def _update_manifest(self, added: Manifest, removed_keys: set[str]) -> None:
        """Reads the manifest again, since another process may be labeling other images."""
        manifest = {key: x for key, x in read_manifest(self.out).items() if key not in removed_keys} | added
        write_manifest(self.out, manifest)
        if self.is_yolo and self._has_image_list():
            images = (x.image for key, x in manifest.items() if (self.out / key).exists())
            write_file(self.out / prelabels.IMAGE_LIST, prelabels.format_image_list(images))

    def _has_image_list(self) -> bool:
        return prelabels.IMAGE_LIST_LINE.encode() in peek(self.out / prelabels.DARKNET_CONFIG)
