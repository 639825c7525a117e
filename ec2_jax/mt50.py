"""MT50: one policy for all of MetaWorld's tasks, and the groups in which they are reported."""

from ec2_jax.envs.metaworld.tasks import TASKS

NAME = "mt50"
ALL = tuple(TASKS)
# Seo et al. (2022). Published figures are the mean of the four.
_HARDER = {
    "Medium": (
        *("basketball", "bin-picking", "box-close", "coffee-pull", "coffee-push", "hammer"),
        *("peg-insert-side", "push-wall", "soccer", "sweep", "sweep-into"),
    ),
    "Hard": ("assembly", "hand-insert", "pick-out-of-hole", "pick-place", "push", "push-back"),
    "Very hard": ("disassemble", "pick-place-wall", "shelf-place", "stick-pull", "stick-push"),
}
TIERS = {"Easy": tuple(task for task in ALL if not any(task in each for each in _HARDER.values())), **_HARDER}
# Both were drawn at random within the tiers before any tuning, which used only the first.
DEVELOPMENT = (
    *("button-press-topdown-wall", "coffee-button", "drawer-close", "drawer-open", "peg-unplug-side"),
    *("window-open", "hammer", "peg-insert-side", "hand-insert", "pick-place-wall"),
)
HELD_OUT = (
    *("button-press-wall", "door-close", "handle-pull", "plate-slide-back", "plate-slide-side"),
    *("window-close", "coffee-push", "sweep", "assembly", "shelf-place"),
)
