"""Where a policy's own actions would take the robot, with a fitted model of its state for a simulator.

A recorded state gives the next action away, since it shows where the demonstrator was heading. A state
that the policy has reached by itself does not, so its mistakes add up as they would on the robot.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from ec2_jax.heads.imitation import Examples

States = Float[np.ndarray, "time proprio"]
# From a step's number and the state reached, to the actions until the next look.
Actor = Callable[[int, Float[np.ndarray, "proprio"]], Float[np.ndarray, "chunk action"]]

_RIDGE = 1e-3


class StateModel:
    """The state's next change, as a linear function of the state, its last change and the action."""

    def __init__(self, demonstrations: Sequence[Examples]) -> None:
        states = np.concatenate([each.inputs.proprio for each in demonstrations])
        self._low, self._high = states.min(0), states.max(0)
        self.moving = self._high > self._low
        self._deviations = states.std(0, np.float64)[self.moving]
        causes, changes = map(np.concatenate, zip(*map(_transitions, demonstrations), strict=True))
        spread = np.where(np.ptp(causes, axis=0) > 0, causes.std(0), np.inf)
        scaled = (causes - causes.mean(0)) / spread
        normal = scaled.T @ scaled + _RIDGE * len(scaled) * np.eye(len(spread))
        self._weights = np.linalg.solve(normal, scaled.T @ changes) / spread[:, None]

    def path(self, episode: Examples, actor: Actor) -> States:
        """From the episode's start, for as many steps as it has.

        The model predicts only how the path differs from the episode's. So contacts, which it cannot know,
        happen as they were recorded, and the recorded actions give the recorded path.
        """
        causes, changes = _transitions(episode)
        recorded, margin = episode.inputs.proprio, self._high - self._low
        # The bounds keep an unstable model finite.
        low = np.minimum(self._low - margin, recorded.min(0))
        high = np.maximum(self._high + margin, recorded.max(0))
        path, queue = [recorded[0].astype(np.float64)], list[np.ndarray]()
        for step, (cause, change) in enumerate(zip(causes, changes, strict=True)):
            state = path[-1]
            queue = queue or list(actor(step, state))
            own = np.concatenate([state, state - path[max(step - 1, 0)], queue.pop(0)])
            path.append((state + change + (own - cause) @ self._weights).clip(low, high))
        return np.array(path)

    def error(self, episode: Examples, actor: Actor) -> float:
        """How near the path comes to each recorded state, on average, in deviations. Its pace is free."""
        recorded, path = (
            states[:, self.moving] / self._deviations
            for states in (episode.inputs.proprio, self.path(episode, actor))
        )
        return float(KDTree(path).query(recorded)[0].mean() / np.sqrt(self.moving.sum()))


def _transitions(episode: Examples) -> tuple[Float[np.ndarray, "step cause"], States]:
    states = episode.inputs.proprio.astype(np.float64)
    changes = np.diff(states, axis=0, prepend=states[:1])
    return np.hstack([states, changes, episode.actions[:, 0]])[:-1], changes[1:]
