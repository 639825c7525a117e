"""Codes from k-means, which no game has shaped."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from ec2_jax.models.channel import Message


def k_means(points: Float[np.ndarray, "point dim"], count: int) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Some points may be equal.
        return KMeans(min(count, len(points)), random_state=0).fit(points)


class ClusterCode:
    """As many tokens as a message, from as many choices: each names a cluster in its share of the axes."""

    def __init__(self, clips: Float[np.ndarray, "clip time latent"], length: int, vocabulary: int) -> None:
        flat = clips.reshape(len(clips), -1)
        self._axes, self._vocabulary = PCA().fit(flat), vocabulary
        values = self._axes.transform(flat)
        self._length = min(length, values.shape[1])
        self._books = [k_means(values[:, i :: self._length], vocabulary) for i in range(self._length)]

    def __call__(self, name: str, *arguments: Any) -> Any:
        """Stands in for a model's `apply`."""
        return getattr(self, name)(*arguments)

    def speak(self, clips: Float[np.ndarray, "clip time latent"]) -> Message:
        values = self._place(clips)
        tokens: Int[np.ndarray, "clip token"] = np.stack(
            [book.predict(values[:, i :: self._length]) for i, book in enumerate(self._books)], axis=1
        )
        symbols: Any = np.eye(self._vocabulary, dtype=np.float32)[tokens]
        return Message(symbols, symbols)

    def listen(self, symbols: np.ndarray, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heard = np.zeros((len(symbols), self._axes.n_components_), np.float32)
        for i, book in enumerate(self._books):
            heard[:, i :: self._length] = book.cluster_centers_[symbols[:, i].argmax(-1)]
        return heard, self._place(clips)

    def _place(self, clips: np.ndarray) -> np.ndarray:
        flat = clips.reshape(-1, clips.shape[-2] * clips.shape[-1])
        return self._axes.transform(flat).reshape(*clips.shape[:-2], -1)
