"""The held-out check in figures and words, with its verdict on the camera."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from ec2_jax.analysis.report import Outcome, Section

_LOG = logging.getLogger(__name__)
_STILL = 1e-6  # The deviation of an action that does not vary.
_FAR = 0.5  # Deviations beyond the range, on average.
_UNMOVED = 0.02  # A path error so small, under the wrong actions, that the state cannot be following them.
_CAMERA_RATIO = 1.5
LABELS = {
    "policy": "The policy's recipe",
    "wrong_camera": "The same, shown the frames of another episode",
    "proprio": "A head on proprioception alone",
    "replay": "Replaying another episode's actions",
    "repeat": "Repeating the last action",
}


def path_errors(episodes: Sequence[Mapping[str, float]], ids: Sequence[str]) -> Outcome:
    """Takes each episode's errors by predictor. It averages the predictors that all of them have."""
    names = [name for name in LABELS if episodes and all(name in each for each in episodes)]
    errors = {name: float(np.mean([each[name] for each in episodes])) for name in names}
    if max(errors.get("replay", 0), errors.get("repeat", 0)) < _UNMOVED:
        text = "The demonstrations have no state that follows their actions, so there is no path to check."
        return Outcome({}, {}, [Section("Held-out paths", text)])
    text = (
        f"From the start of each of {len(ids)} held-out episode(s), the policy sees the recorded frames, "
        "and its own actions move a model of the robot's state. The error is the mean distance from the "
        "recorded path to the policy's, in standard deviations of the state. It is a rough guide: in "
        "simulation a low error has usually meant success, but many policies with a high one succeeded too, "
        "above all with five demonstrations or fewer. Pre-training may have seen these frames."
    )
    return Outcome(
        {f"held_out_path_error_{name}": error for name, error in errors.items()},
        {"held_out_paths": [{"episode": id_, **each} for id_, each in zip(ids, episodes, strict=True)]},
        [Section("Held-out paths", text, table=_table(errors))],
    )


def action_errors(
    errors: Mapping[str, np.ndarray], deviations: np.ndarray, ids: Sequence[str], fitted: int, unseen: bool
) -> Outcome:
    varying = deviations > _STILL
    if not varying.any():
        text = "No action varies, so there is nothing to predict."
        return Outcome({}, {}, [Section("Held-out actions", text)])
    scaled = {name: float((error[varying] / deviations[varying]).mean()) for name, error in errors.items()}
    text = (
        f"Mean absolute error over each chunk of actions, in standard deviations, on {len(ids)} episode(s). "
        f"The heads were fitted on {fitted} other(s). The recorded state and last action give much of the "
        "answer away, so a low error does not show that the robot will succeed. "
    ) + (
        "Pre-training holds these episodes out too."
        if unseen
        else "Pre-training holds none of the episodes out, so it may have seen these frames."
    )
    details = {
        "episodes": ids,
        "fitted_on": fitted,
        "held_out_of_pretraining": unseen,
        "errors_in_own_units": {name: error.tolist() for name, error in errors.items()},
    }
    return Outcome(
        {f"held_out_error_{name}": error for name, error in scaled.items()},
        {"held_out": details},
        [Section("Held-out actions", text, table=_table(scaled))],
    )


def camera_verdict(summary: Mapping[str, float]) -> Outcome:
    """By the path error. Without a path no state gives the actions away, and their error serves."""
    by_path = "held_out_path_error_policy" in summary
    measure, key = ("path", "held_out_path_error") if by_path else ("action", "held_out_error")
    if f"{key}_wrong_camera" not in summary:
        text = "This could not be checked. It takes two episodes of one task, and actions that vary."
        return Outcome({}, {}, [Section("The camera", text)])
    own, wrong = summary[f"{key}_policy"], summary[f"{key}_wrong_camera"]
    uses = wrong > _CAMERA_RATIO * own
    figures = f"Its {measure} error is {own:.3f}, and {wrong:.3f} with the frames of another episode."
    text = (
        f"The policy uses the camera. {figures}"
        if uses
        else f"The check found no gain from the camera. {figures} With five demonstrations or fewer it can "
        "miss one. Unless every start is the same, add demonstrations, or a view that shows what differs."
    )
    _LOG.log(logging.INFO if uses else logging.WARNING, "%s", text)
    return Outcome({"held_out_uses_camera": float(uses)}, {}, [Section("The camera", text)])


def beyond_range(actions: np.ndarray, fitted: Mapping[str, np.ndarray], names: Sequence[str]) -> Outcome:
    """A policy never leaves the demonstrated range, so such actions swell its error however well it fits."""
    excess = np.abs(actions - actions.clip(fitted["low"], fitted["high"])).mean(0)
    deviations = np.sqrt(fitted["variance"])
    far = np.flatnonzero((excess > _FAR * deviations) & (deviations > _STILL))
    if not (listed := [names[index] if names else f"action {index}" for index in far.tolist()]):
        return Outcome({}, {}, [])
    text = (
        f"The held-out episodes lie well outside the fitted demonstrations' range in: {', '.join(listed)}. "
        "The policy never commands such values. Raise demonstrations.count, or start the robot as they did."
    )
    _LOG.warning("%s", text)
    return Outcome(
        {}, {"held_out_beyond_range": listed}, [Section("Actions that were not demonstrated", text)]
    )


def _table(errors: Mapping[str, float]) -> list[tuple[str, str]]:
    return [("Predictor", "Error"), *((LABELS[name], f"{error:.3f}") for name, error in errors.items())]
