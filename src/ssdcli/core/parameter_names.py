"""Messages name the command's flags. For a Python caller they are rewritten to name parameters."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ssdcli.core.errors import SsdError

# Flags whose parameter has another name. The others only get underscores.
PARAMETERS = {
    "class": "classes",
    "line": "lines",
    "set": "settings",
    "no-nms": "nms=False",
    **{name: f"target='{name}'" for name in ("onnx", "ncnn", "openvino")},
    **{name: f"DataSource.{name.replace('-', '_')}" for name in ("images", "data-root", "unlabelled")},
}
# A whole command that the message suggests stays as it is, and so does a file name.
_COMMAND_OR_FLAG = re.compile(
    r"`ssd [^`]*`|ssd train --resume|(?<![^\s(])--([a-z][a-z0-9-]*+)(?![\w/\\]|\.\w)"
)
_is_command = ContextVar("is_command", default=False)


def rename_flags(message: str) -> str:
    def rename_flag(match: re.Match[str]) -> str:
        return f"`{PARAMETERS.get(match[1], match[1].replace('-', '_'))}`" if match[1] else match[0]

    return message if _is_command.get() else _COMMAND_OR_FLAG.sub(rename_flag, message)


@contextmanager
def use_flag_names() -> Iterator[None]:
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


@contextmanager
def use_parameter_names() -> Iterator[None]:
    try:
        yield
    except SsdError as error:
        error.args = (rename_flags(str(error)),)
        raise
