"""Fixed viewpoints."""

import dataclasses

import numpy as np
from jaxtyping import Float

CAMERAS = ("left", "right", "top")  # Every suite has these.
FIELD_OF_VIEW = 45.0  # Degrees, both ways: frames are square.


@dataclasses.dataclass(frozen=True)
class Camera:
    position: tuple[float, float, float]
    target: tuple[float, float, float]
    sees_through: tuple[str, ...] = ()  # Bodies that can stand between it and the task.

    @property
    def axes(self) -> Float[np.ndarray, "3 3"]:
        """Unit vectors to the right of the screen, up it and into it."""
        forward = np.subtract(self.target, self.position)
        right = np.cross(forward, (0, 0, 1))
        axes = np.stack([right, np.cross(right, forward), forward])
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def side_of_motion(self, start: Float[np.ndarray, "3"], end: Float[np.ndarray, "3"]) -> str | None:
        """`left` or `right` as the viewer sees it, or None if the motion is not plainly either."""
        seen = (np.stack([start, end]) - self.position) @ self.axes.T
        screen = seen[:, :2] / seen[:, 2:] / np.tan(np.radians(FIELD_OF_VIEW / 2))
        across, up = screen[1] - screen[0]
        if abs(across) < max(0.1, abs(up)):
            return None
        return "right" if across > 0 else "left"
