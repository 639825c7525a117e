"""The routes of the Kitchen's experts. Their numbers come from a search over development starts.

The steps are enough for nearly any desk, so that all the demonstrations of a task keep one time.
"""

import dataclasses

Vector = tuple[float, float, float]


@dataclasses.dataclass(frozen=True)
class Waypoint:
    """A pose of the hand. Vectors are in the frame of the task's moving part, with its joint `at` a value."""

    steps: float  # To get here from the waypoint before.
    tip: Vector  # Between the fingertips.
    at: float = 0.0
    slack: float = 0.005  # Metres by which the tip may miss.
    pointing: Vector | None = None  # From the wrist to the tip.
    across: Vector | None = None  # From one finger to the other.
    cone: float = 0.3  # Radians by which those two may miss.
    opening: float = 0.0  # Of each finger, up to 0.04 m.


# In Waypoint's order: steps, tip, at, slack, pointing, across, cone, opening.

# The fingers, one above the other, cradle the switch from the right and push it left.
LIGHT = (
    Waypoint(17.9, (0.152, -0.114, 0.029), 0, 0.036, (-0.6, 1.69, 0.59), (0.18, -0.82, 1.2), 0.42, 0.008),
    Waypoint(5.4, (0.104, -0.057, 0.017), 0, 0.008, (-0.45, 1.28, 0.4), (-0.25, 0.06, 0.79), 0.42, 0.008),
    Waypoint(
        8.4, (-0.048, -0.046, -0.014), -0.75, 0.008, (-0.4, 1.25, 0.64), (-0.39, -0.51, 0.97), 0.42, 0.008
    ),
)

# Open fingers straddle the blade and close on it, and the wrist rolls.
KNOB = (
    Waypoint(19.2, (0.006, 0.036, 0.216), 0, 0.013, (-0.06, 0.55, -1.01), (0.69, -0.55, 0.39), 0.19, 0.04),
    Waypoint(7.2, (-0.021, -0.001, 0.049), 0, 0.005, (-0.08, 0.3, -1.02), (0.57, -0.21, 0.64), 0.13, 0.04),
    Waypoint(4.9, (-0.022, -0.004, 0.054), -1.14, 0.003, (-0.03, 0.24, -0.86), (1.12, -0.34, 0.3), 0.1, 0),
    Waypoint(6.8, (-0.024, -0.004, 0.023), -2.18, 0.01, (0.14, 0, -0.76), (0.53, -0.4, 0.03), 0.1, 0),
)

# Closed fingers push the left side of the handle, low down.
SLIDE_DOOR = (
    Waypoint(17, (-0.26, -0.2, -0.1), 0, 0.015, (0.3, 1, 0.4), None, 0.5),
    Waypoint(6, (-0.24, -0.1, -0.07), 0, 0.01, (0.3, 1, 0.4), None, 0.5),
    Waypoint(7, (-0.21, -0.1, -0.07), 0.22, 0.01, (0.3, 1, 0.4), None, 0.5),
    Waypoint(7, (-0.2, -0.1, -0.07), 0.45, 0.01, (0.3, 1, 0.4), None, 0.5),
)

# The fingertips swing the handle out by its bottom, duck under the door, and push its inner face.
LEFT_DOOR = (
    Waypoint(19.6, (0.425, -0.085, -0.211), 0, 0.016, (-0.54, 1.07, 1.17), (1.01, 0.84, 0.54), 1.44),
    Waypoint(3.4, (0.355, -0.121, -0.141), 0, 0.006, (-0.17, 1.23, 0.4), (1.13, 0.64, -0.31), 1.44),
    Waypoint(4.1, (0.294, -0.18, -0.119), -0.78, 0.007),
    Waypoint(2.3, (0.369, -0.057, -0.243), -0.63, 0.005),
    Waypoint(2.0, (0.448, 0.072, -0.261), -0.3, 0.015),
    Waypoint(2.9, (0.365, 0.022, -0.107), -0.72, 0.003),
    Waypoint(7.2, (0.312, 0.028, -0.155), -1.09, 0.011),
)

# The hand grasps the handle from the front right, and pulls along its arc.
MICROWAVE = (
    Waypoint(13, (0.499, -0.217, 0.079), 0, 0.039, (-0.5, 1, 0), (1.3, -0.2, 0), 0.17, 0.04),
    Waypoint(8, (0.481, -0.113, 0.083), 0, 0.005, (-0.3, 1.2, 0.3), (0.8, -0.3, 0.1), 0.17, 0.04),
    Waypoint(3, (0.498, -0.075, 0.077), 0, 0.007, (-0.4, 0.9, 0.1), (1.1, -0.1, 0.2), 0.17),
    Waypoint(5, (0.457, -0.111, 0.067), -0.25, 0.015, (-0.7, 0.9, 0.2), (0.8, 0, 0.2), 0.29),
    Waypoint(6, (0.492, -0.089, 0.084), -0.97, 0.006, (-0.9, 0.6, -0.4), (0.6, 0.4, 0.3), 0.29),
    Waypoint(5, (0.473, -0.115, 0.042), -1.1, 0.01, (-1.4, -0.1, -0.2), (0.2, 0.5, -0.1), 0.29),
)
