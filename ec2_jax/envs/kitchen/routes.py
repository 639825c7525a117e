"""The routes of the Kitchen's experts. Their numbers come from a search over development starts."""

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
    Waypoint(11.1, (0.15, -0.122, 0.022), 0, 0.036, (-0.7, 1.6, 0.6), (0.5, -0.3, 1.1), 0.42, 0.008),
    Waypoint(2.6, (0.106, -0.058, -0.008), 0, 0.008, (-0.6, 1.4, 0.6), (-0.3, 0, 0.7), 0.42, 0.008),
    Waypoint(4.7, (-0.056, -0.036, 0.002), -0.75, 0.008, (-0.8, 1, 0.8), (-0.4, -0.3, 1), 0.42, 0.008),
)

# Open fingers straddle the blade, and the wrist rolls.
KNOB = (
    Waypoint(7.5, (0.002, 0.011, 0.201), 0, 0.013, (0.2, 0.4, -1.1), (0.8, -0.5, 0.1), 0.19, 0.03),
    Waypoint(3.8, (-0.025, 0.023, 0.055), 0, 0.005, (0.3, 0, -1), (0.8, -0.5, 0.5), 0.13, 0.03),
    Waypoint(4.3, (-0.026, 0.012, 0.056), -1.14, 0.003, (-0.1, 0.1, -1.2), (0.6, -0.3, 0.3), 0.1, 0.008),
    Waypoint(4.2, (-0.02, -0.004, 0.061), -2.18, 0.01, (0, 0, -1), (0.6, -0.3, -0.1), 0.1, 0.008),
)

# Closed fingers push the left side of the handle, low down.
SLIDE_DOOR = (
    Waypoint(14, (-0.26, -0.2, -0.1), 0, 0.015, (0.3, 1, 0.4), None, 0.5),
    Waypoint(5, (-0.24, -0.1, -0.07), 0, 0.01, (0.3, 1, 0.4), None, 0.5),
    Waypoint(8, (-0.21, -0.1, -0.07), 0.22, 0.01, (0.3, 1, 0.4), None, 0.5),
    Waypoint(8, (-0.2, -0.1, -0.07), 0.45, 0.01, (0.3, 1, 0.4), None, 0.5),
)

# The fingertips swing the handle out by its bottom, duck under the door, and push its inner face.
LEFT_DOOR = (
    Waypoint(13.1, (0.415, -0.092, -0.21), 0, 0.016, (-0.7, 1, 0.9), (0.9, 0.9, 0.4), 1.44),
    Waypoint(2.3, (0.319, -0.105, -0.148), 0, 0.006, (-0.3, 1.3, 0.6), (1.1, 0.9, 0), 1.44),
    Waypoint(3.5, (0.315, -0.141, -0.139), -0.78, 0.007),
    Waypoint(2.1, (0.352, -0.072, -0.229), -0.63, 0.005),
    Waypoint(2, (0.417, 0.058, -0.257), -0.3, 0.015),
    Waypoint(2.2, (0.345, 0.016, -0.135), -0.72, 0.003),
    Waypoint(6.4, (0.328, 0.032, -0.171), -1.09, 0.011),
)

# The hand grasps the handle from the front right, and pulls along its arc.
MICROWAVE = (
    Waypoint(7.8, (0.499, -0.217, 0.079), 0, 0.039, (-0.5, 1, 0), (1.3, -0.2, 0), 0.17, 0.04),
    Waypoint(5.5, (0.481, -0.113, 0.083), 0, 0.005, (-0.3, 1.2, 0.3), (0.8, -0.3, 0.1), 0.17, 0.04),
    Waypoint(2.6, (0.498, -0.075, 0.077), 0, 0.007, (-0.4, 0.9, 0.1), (1.1, -0.1, 0.2), 0.17),
    Waypoint(3.4, (0.457, -0.111, 0.067), -0.25, 0.015, (-0.7, 0.9, 0.2), (0.8, 0, 0.2), 0.29),
    Waypoint(4.1, (0.492, -0.089, 0.084), -0.97, 0.006, (-0.9, 0.6, -0.4), (0.6, 0.4, 0.3), 0.29),
    Waypoint(4, (0.473, -0.115, 0.042), -1.1, 0.01, (-1.4, -0.1, -0.2), (0.2, 0.5, -0.1), 0.29),
)
