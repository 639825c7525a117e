"""L-CIL's experiments as sections of the report. `results` are by experiment, then method, then repeat."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ec2_jax.analysis.figures import png
from ec2_jax.analysis.report import Media, Section
from ec2_jax.analysis.statistics import paired_p_value
from ec2_jax.lcil import town
from ec2_jax.lcil.methods import METHODS

Results = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]

_LEVEL = 0.05
# The paper's Table 1, in the order of METHODS.
_PAPER = {
    "multi": (0.062, 0.021, 0.017, 0.029),
    "composite": (0.014, 0.008, 0.016, 0.015),
    "ambiguous": (0.028, 1.064, 0.101, 0.033),
}
_COLOURS = ("#2166ac", "#1b9e77", "#7570b3", "#e6550d")


def column(results: Results, experiment: str, method: str, measure: str) -> np.ndarray:
    """One mean for each repeat."""
    return np.array([np.mean(repeat[measure]) for repeat in results[experiment][method]])


def errors_section(results: Results) -> Section:
    rows = {method: [name] for method, name in METHODS.items()}
    header = ["Method"]
    for experiment in results:
        errors = {method: column(results, experiment, method, "action_error") for method in METHODS}
        lowest = min(errors.values(), key=np.mean)
        header += [town.EXPERIMENTS[experiment].title, *["The paper's"] * (experiment in _PAPER)]
        for place, (method, own) in enumerate(errors.items()):
            star = "*" * (paired_p_value(own, lowest) < _LEVEL)
            rows[method].append(f"{own.mean():.4f} ± {own.std(ddof=1):.4f}{star}")
            rows[method] += [f"{_PAPER[experiment][place]:.3f}"] if experiment in _PAPER else []
    text = (
        f"Mean squared action error on test trajectories under unseen sentences, and its standard "
        f"deviation over {len(lowest)} seeds. A star marks a difference from the column's lowest at "
        f"p < {_LEVEL}, by a paired t-test. The paper's simulator and map are not ours, so only the ratios "
        "can be compared."
    )
    return Section("Action error (the paper's Table 1)", text, table=[header, *rows.values()])


def claims(results: Results) -> list[dict[str, Any]]:
    """The paper's claims (section 5.2), each as the least ratio of two methods' errors."""

    def claim(words: str, experiment: str, worse: str, better: str, least: float) -> dict[str, Any]:
        high, low = (column(results, experiment, method, "action_error") for method in (worse, better))
        verdict = "holds" if high.mean() > least * low.mean() else "does not hold"
        return {
            "claim": words,
            "ratio": f"{METHODS[worse]} / {METHODS[better]}",
            "ours": float(high.mean() / low.mean()),
            "paper": _PAPER[experiment][list(METHODS).index(worse)]
            / _PAPER[experiment][list(METHODS).index(better)],
            "p": (p := paired_p_value(high, least * low)),
            "verdict": verdict if p < _LEVEL else "too close to call",
        }

    return [
        claim("Ambiguous: L-CIL leads EL-CIL threefold", "ambiguous", "elcil", "lcil", 3),
        claim("Ambiguous: L-CIL leads CIL thirtyfold", "ambiguous", "cil", "lcil", 30),
        claim("Ambiguous: BC beats L-CIL", "ambiguous", "lcil", "bc", 1),
        *(
            claim(f"{experiment.capitalize()}: {words}", experiment, worse, better, least)
            for experiment in ("multi", "composite")
            for words, worse, better, least in (
                ("CIL beats L-CIL", "lcil", "cil", 1),
                ("L-CIL has at most twice CIL's error", "cil", "lcil", 0.5),
            )
        ),
    ]


def claims_section(results: Results) -> Section:
    rows = [
        (
            each["claim"],
            each["ratio"],
            f"{each['paper']:.2f}",
            f"{each['ours']:.2f}",
            f"{each['p']:.2g}",
            each["verdict"],
        )
        for each in claims(results)
    ]
    text = "Each p is from a paired t-test over the seeds, against the claimed ratio."
    return Section(
        "The paper's claims", text, table=[("Claim", "Errors", "The paper's", "Ours", "p", "Here"), *rows]
    )


def routes_section(results: Results) -> Section:
    rates = [
        [
            name,
            *(
                f"{x.mean():.1%} ({x.min():.0%} to {x.max():.0%})"
                for x in (column(results, e, method, "followed") for e in results)
            ),
        ]
        for method, name in METHODS.items()
    ]
    figure = Figure(figsize=(10.5, 7.5), layout="constrained")
    shown = ("ambiguous", "harder")
    for row, experiment in zip(figure.subfigures(len(shown)), shown, strict=True):  # type: ignore[arg-type]
        row.suptitle(town.EXPERIMENTS[experiment].title)
        for axes, (method, name) in zip(row.subplots(1, len(METHODS)), METHODS.items(), strict=True):
            first = results[experiment][method][0]
            _draw_town(axes, name)
            for path, followed in zip(first["paths"], first["followed"], strict=False):
                axes.plot(*np.transpose(path), color=_COLOURS[0 if followed else -1], linewidth=0.8)
    routes = len(town.EXPERIMENTS["harder"].tested_on)
    text = (
        "Episodes in which the car reached the finish and never left the roads of the route that it was "
        f"told, with the range over the seeds. The harder experiment's {routes} unseen routes leave from the "
        f"same states, so a driver deaf to language scores at most {1 / routes:.1%}. The maps show the first "
        "seed's first drives: blue where the route was followed, and orange where not."
    )
    header = ["Method", *(town.EXPERIMENTS[experiment].title for experiment in results)]
    return Section("Closed loop", text, png(figure), [header, *rates])


def contexts_section(results: Results) -> Section:
    from sklearn.manifold import TSNE  # Not at the top: it takes a second, and only this needs it.

    figure = Figure(figsize=(10.5, 4), layout="constrained")
    routes = [*town.COMPOSITE, *town.AMBIGUOUS]
    for axes, method in zip(figure.subplots(1, 2), ("elcil", "lcil"), strict=True):
        contexts = np.concatenate(
            [results[each][method][0]["contexts"] for each in ("composite", "ambiguous")]
        )
        points = TSNE(random_state=0).fit_transform(np.concatenate(contexts)).reshape(len(routes), -1, 2)
        for route, own, colour in zip(routes, points, _COLOURS, strict=True):
            label = ", ".join(route) + " (ambiguous, unseen)" * (route in town.AMBIGUOUS)
            axes.scatter(*own.T, s=12, color=colour, label=label if method == "lcil" else None)
        axes.set(title=METHODS[method], xticks=[], yticks=[])
    figure.legend(loc="outside right upper", frameon=False)
    text = "t-SNE of the encoder's last state for unseen sentences, from the first seed."
    return Section("Sentence embeddings (the paper's Figure 3)", text, png(figure))


def journey_map(path: np.ndarray) -> Media:
    figure = Figure(figsize=(3.2, 6), layout="constrained")
    axes = figure.add_subplot()
    _draw_town(axes, "")
    axes.plot(*path.T, color=_COLOURS[0], marker="o", markevery=[0])
    return png(figure)


def _draw_town(axes: Axes, title: str) -> None:
    for route in town.MULTI:
        axes.plot(*town.corners(route).T, color="#dde2e8", linewidth=11, solid_capstyle="projecting")
    for number, name in enumerate(town.LANDMARKS):
        axes.text(0.3, town.junction(number) - 0.65, name, fontsize=8, color="#505c6a")
    axes.set(title=title, xlim=(-2.6, 2.6), ylim=(-0.4, 10.4), aspect="equal")
    axes.set_axis_off()
