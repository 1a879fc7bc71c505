"""Two of Typer's habits, mended."""

import itertools
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

from ssdcli.cli.terminal import note
from ssdcli.core.errors import UsageError

# With these, the user must have meant both. Other flags are often repeated to override a script's own.
NAME_FILES = {"--teacher", "--weights", "--detections", "--images", "--recipe", "--resume", "--split"}
NAME_FILES |= {"--out", "--report", "--save-results", "--draw", "--plot", "--counts", "--negatives"}
# Flags of other detection tools, whose spelling would suggest the wrong one of ours.
FOREIGN_FLAGS = {"--conf": "--threshold", "--confidence": "--threshold", "--conf-thres": "--threshold"}
FOREIGN_FLAGS |= {
    "--iou-thres": "--iou",
    "--data": "--dataset",
    "--model": "--weights",
    "--classes": "--class",
}


class _PlainHelp:
    def get_help_option(self, ctx: Any) -> Any:
        """Typer would show it as taking a <bool>."""
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.metavar = ""
        return option


class Group(_PlainHelp, TyperGroup):
    pass


class Command(_PlainHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer keeps only the last value of a repeated flag. Here none is dropped without a word."""
        given, known_flags = list(args), {flag for parameter in self.params for flag in parameter.opts}
        for flag in (word.partition("=")[0] for word in itertools.takewhile(lambda word: word != "--", args)):
            if flag not in known_flags and FOREIGN_FLAGS.get(flag) in known_flags:
                raise UsageError(f"There is no option {flag}. Did you mean {FOREIGN_FLAGS[flag]}?")
        rest = super().parse_args(ctx, args)
        for flag, values in self._values(given).items():
            if len(set(values)) > 1 and flag in NAME_FILES:
                raise UsageError(f"{flag} takes one value here, but got {' and '.join(values)}. Pass one.")
            if len(set(values)) > 1:
                note(f"{flag} is given several times. The last counts: {values[-1]}")
        return rest

    def _values(self, args: list[str]) -> dict[str, list[str]]:
        """For each flag that takes one value, and for each key of --set."""
        options = {flag: x for x in self.params for flag in x.opts if not getattr(x, "is_flag", True)}
        values, words = defaultdict(list), iter(args)
        for word in iter(lambda: next(words, "--"), "--"):
            flag, equals, value = word.partition("=")
            if flag in options:
                value = value if equals else next(words, "")
                if flag == "--set":
                    key, _, value = value.partition("=")
                    values[f"--set {key.strip()}"].append(value)
                elif not options[flag].multiple:
                    values[flag].append(value)
        return values
