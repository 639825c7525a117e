"""The arithmetic of the benchmark against LeRobot."""

import pytest

from benchmarks.peer import Point, time_ratio
from benchmarks.pusht import protocol

EARLY = [Point(10, 1, [0.2, 0.4]), Point(20, 2, [0.5, 0.8]), Point(40, 3, [0.9, 0.9])]
LATE = [Point(50, 1, [0.7, 0.1]), Point(100, 2, [0.6, 0.6])]
NEVER = [Point(30, 1, [0.1, 0.1]), Point(80, 2, [0.5, 0.6])]


@pytest.mark.parametrize(
    "ours, theirs, ratio",
    [
        (EARLY, LATE, "5.00"),
        (EARLY, NEVER, "more than 4.00"),
        (NEVER, EARLY, "less than 0.25"),
        (NEVER, NEVER, "unknown"),
    ],
)
def test_a_score_that_is_never_reached_gives_a_bound(ours, theirs, ratio):
    assert time_ratio(ours, theirs) == ratio


def test_the_clock_counts_the_launch_but_not_saving(monkeypatch, tmp_path):
    readings = iter([103, 110, 112])
    with monkeypatch.context() as patched:
        patched.setattr(protocol.time, "time", lambda: next(readings))
        clock = protocol.Clock(launched=100)
        with clock.saving(7, tmp_path / "first"):
            pass
        now = clock.now()
    assert (clock.checkpoints, now) == ([{"step": 7, "seconds": 3, "name": "first"}], 5)
