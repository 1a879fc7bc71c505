"""`ssd export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ssdcli.cli import options
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, note, out
from ssdcli.core.errors import UsageError
from ssdcli.core.kinds import Target


def command(
    onnx: Annotated[bool, options.switch("--onnx", "Write ONNX, the default.")] = False,
    openvino: Annotated[bool, options.switch("--openvino", "Write a folder for OpenVINO.")] = False,
    ncnn: Annotated[bool, options.switch("--ncnn", "Write a folder for ncnn.")] = False,
    weights: options.Weights = None,
    out_path: Annotated[
        Path | None,
        Option("--out", help="By default model.onnx, model-openvino or model-ncnn.", metavar="PATH"),
    ] = None,
    float_input: Annotated[
        bool, options.switch("--float-input", "Take floats, channels first, for OpenCV and TensorRT.")
    ] = False,
    no_nms: Annotated[
        bool, options.switch("--no-nms", "Leave NMS out: give every prior's box and scores.")
    ] = False,
    int8: Annotated[
        bool, options.switch("--int8", "Quantise, calibrated on the training split of --dataset.")
    ] = False,
    dataset: options.OptionalDataset = None,
    max_drift: Annotated[
        float | None,
        Option(min=0, help="The mAP that may be lost on --dataset: 0.002, or 0.03 for int8.", metavar="MAP"),
    ] = None,
    batch: Annotated[int | None, Option(min=1, max=256, help="Fix the batch size.", metavar="N")] = None,
    opset: Annotated[int, Option(min=13, max=21, help="The ONNX operator set.", metavar="N")] = 18,
    images: options.Images = None,
    data_root: options.DataRoot = None,
    unlabelled: options.Unlabelled = None,
) -> None:
    """Write a model for another runtime, checked against the original."""
    targets = [target for target, asked in zip(Target, (onnx, openvino, ncnn), strict=True) if asked]
    if len(targets) > 1:
        raise UsageError(f"Pass one of --{' and --'.join(targets)}.")
    tune_process()
    from ssdcli.workflows.export import ExportRequest, export

    data = options.data(dataset, images, data_root, unlabelled) if dataset else None
    request = ExportRequest(
        options.announced(weights),
        out_path,
        not no_nms,
        int8,
        data,
        max_drift,
        batch,
        opset,
        next(iter(targets), Target.ONNX),
        float_input,
    )
    with Meter() as meter:
        made = export(request, note, meter)
    note(
        f"{made.path}: {made.megabytes:.1f} MB, {made.milliseconds:.1f} ms a picture on one core", console=out
    )
    if made.largest_gap is not None:
        note(f"On the sample photos it differs from the model by at most {made.largest_gap:.1g}", console=out)
    if made.maps:
        before, after = made.maps
        note(
            f"mAP {before:.4f} in torch, {after:.4f} in the file: a drift of {after - before:+.4f}",
            console=out,
        )
