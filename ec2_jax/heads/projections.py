"""Narrows a head's wide inputs, by maps that are fitted once on the demonstrations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

Projection = Mapping[str, Any]

_AXIS_ROWS = 1024
_RIDGE = 0.003  # Of the prompts' whole variance.
_SHARPNESS = 30.0
_CHOICE_SIZE = 6.0  # About that of the prompts that it stands in for.


def leading_axes(
    rows: Float[np.ndarray, "row dim"], deviation: np.ndarray, mean: np.ndarray, count: int
) -> Projection:
    from sklearn.utils.extmath import randomized_svd  # Not at the top: a policy in use does not need it.

    rows = (rows[:: -(-len(rows) // _AXIS_ROWS)] - mean) / deviation
    axes = randomized_svd(rows, count, n_iter=3, random_state=0)[2].T.astype(np.float32)
    return {"mean": mean, "matrix": axes / deviation[:, None]}


def task_choice(prompts: Float[np.ndarray, "row dim"], tasks: Int[np.ndarray, "row"]) -> Projection:
    """Ridge regression from a prompt to its task.

    A new instruction lands near its task's and not on them. A head would take it for a mixture of tasks.
    """
    mean = prompts.mean(0, np.float64)
    rows, targets = prompts - mean, tasks[:, None] == np.unique(tasks)
    gram = rows.T @ rows
    matrix = np.linalg.solve(gram + (_RIDGE * gram.trace() + 1e-6) * np.eye(len(gram)), rows.T @ targets)
    fitted = {"mean": mean, "matrix": matrix, "shares": targets.mean(0)}
    return {name: value.astype(np.float32) for name, value in fitted.items()}


def projected(x: Float[Any, "*rows dim"], projection: Projection) -> Float[Any, "*rows narrow"]:
    """Takes NumPy's arrays or JAX's."""
    x = (x - projection["mean"]) @ projection["matrix"]
    if "shares" not in projection:
        return x
    scores = _SHARPNESS * (x + projection["shares"])
    odds = np.e ** (scores - scores.max(-1, keepdims=True))
    return _CHOICE_SIZE * odds / odds.sum(-1, keepdims=True)
