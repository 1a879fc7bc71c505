"""How long a run should be: it goes on while it improves, and only then lowers its rate."""

from collections.abc import Sequence

from ssdcli.training.optimiser import HELD

GAIN = 0.01  # in the validation score. Less is noise
STRETCH = 2.5  # a run ends at this many times the step of its last gain
MARGIN = 0.05  # of the run. Workers load a few batches ahead, and must know by then if the end is near


def stretched(step: int, steps: int, most: int, scores: Sequence[tuple[int, float | None]]) -> int:
    """The run's length after a validation at `step`. `scores` has each validation's step and score."""
    if step > (HELD - MARGIN) * steps:
        return steps
    level, last_gain = 0.0, 0
    for at, score in scores:
        if score is not None and score >= level + GAIN:
            level, last_gain = score, at
    return max(steps, min(round(STRETCH * last_gain), most))
