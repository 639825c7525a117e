"""MetaWorld's 50 tasks: their sentences, whether their goal is drawn, and their success on the device."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ec2_jax.envs.cameras import Camera
from ec2_jax.envs.metaworld import success
from ec2_jax.envs.suite import Clutter, Protocol, Suite, Task

_TABLE = (0.0, 0.6, 0.0)

METAWORLD = Suite(
    name="MetaWorld",
    package="metaworld",
    control_rate=80.0,
    action_size=4,
    proprio_size=4,
    # R3M's viewpoints, which upstream does not ship.
    cameras={
        "left": Camera((-0.5, 0.0, 0.4), _TABLE),
        "right": Camera((0.3, 0.0, 0.5), _TABLE),
        "top": Camera((0.0, 0.9, 0.6), _TABLE),
    },
    clutter=Clutter((-0.2, 0.45, 0.0), (0.2, 0.75, 0.0), 0.025),
    protocols={"own": Protocol(300, "any"), "r3m": Protocol(500, "last")},
    simulation="ec2_jax.envs.metaworld.simulation:MetaWorldSimulation",
    device_task="ec2_jax.envs.metaworld.device:MetaWorldOnDevice",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetaWorldTask(Task):
    suite: Suite = METAWORLD
    # Only where the goal is a random point that nothing else in the scene gives away.
    # Elsewhere a marker would tell the policy the task behind the instruction's back.
    draws_goal: bool
    solved: Callable[[success.View], Any] | None  # On the C engine, upstream's own code says.
    protocol_tests: Mapping[str, Callable[[success.View], Any]]  # Those that differ from upstream's.


def _task(
    *templates: str, draws_goal: bool = False, solved: Any = None, **protocol_tests: Any
) -> MetaWorldTask:
    return MetaWorldTask(
        templates=templates,
        on_device=bool(solved),
        draws_goal=draws_goal,
        solved=solved,
        protocol_tests=protocol_tests,
    )


_PUCK = "the {puck|red puck|small cylinder}"
_GOAL = "the {goal|target|marker}"
_MUG = "the {mug|cup}"
_MACHINE = "the {coffee machine|coffee maker}"
_PLATE = "the {plate|disc}"
_WALL = "{behind|past|beyond} the wall"

TASKS = {
    "assembly": _task(
        "{put|place|drop|fit} the {ring|nut|wrench} {on|onto|over} the peg", solved=success.ring_on_peg
    ),
    "basketball": _task("{dunk|put|drop} the {ball|basketball} {in|into} the {basket|hoop}"),
    "bin-picking": _task(
        "{move|carry|transfer} the {block|cube|green cube} {to|into} the {other|blue} bin",
        solved=success.block_in_bin,
    ),
    "box-close": _task("{close|cover|shut} the box", "{put|place|set} the {lid|cover} on the box"),
    "button-press": _task("{press|push|hit} the {button|red button} {from the front|forwards|in}"),
    "button-press-topdown": _task(
        "{press|push|hit} the {button|red button} {from above|down|from the top}",
        solved=success.button_down,
        r3m=success.button_down_for_r3m,
    ),
    "button-press-topdown-wall": _task("{press|push} the button " + _WALL + " {from above|from the top}"),
    "button-press-wall": _task("{press|push} the button " + _WALL + " {from the front|head on}"),
    "coffee-button": _task("{press|push|hit} the button on " + _MACHINE, "{start|switch on} " + _MACHINE),
    "coffee-pull": _task("{pull|take|drag} " + _MUG + " {away from|out of} " + _MACHINE, draws_goal=True),
    "coffee-push": _task("{push|slide|move} " + _MUG + " {under|up to} " + _MACHINE),
    "dial-turn": _task("{turn|rotate|twist|spin} the {dial|knob}"),
    "disassemble": _task("{take|lift|pull} the {ring|nut|wrench} off the peg"),
    "door-close": _task("{close|shut} the {door|safe|safe door}", "{push|swing} the door {shut|closed}"),
    "door-lock": _task("lock the {door|safe}", "{turn|push} the {latch|lock} down"),
    "door-open": _task("open the {door|safe|safe door}", "{pull|swing} the door open"),
    "door-unlock": _task("unlock the {door|safe}", "{release|undo} the {latch|lock}"),
    "drawer-close": _task("{close|shut} the {drawer|green drawer}", "{push|slide} the drawer {in|shut}"),
    "drawer-open": _task(
        "open the {drawer|green drawer}", "{pull|slide} the drawer {out|open}", solved=success.drawer_out
    ),
    "faucet-close": _task(
        "{close|turn off|shut off} the {faucet|tap}",
        "{turn|push} the {faucet|tap} to the <side>",
        solved=success.faucet_closed,
    ),
    "faucet-open": _task(
        "{open|turn on|run} the {faucet|tap}",
        "{turn|push} the {faucet|tap} to the <side>",
        solved=success.faucet_open,
    ),
    "hammer": _task(
        "{hammer|drive in|knock in} the nail", "{hit|strike} the nail with the hammer", solved=success.nail_in
    ),
    "hand-insert": _task("{put|lower|insert} the {block|wooden block} {in|into} the hole"),
    "handle-press": _task("{press|push} the {handle|red handle} down", "{lower|depress} the handle"),
    "handle-press-side": _task("{press|push} the {sideways|side} handle down", "lower the sideways handle"),
    "handle-pull": _task("{pull|lift} the {handle|red handle} up", "{raise|lift} the handle"),
    "handle-pull-side": _task("{pull|lift} the {sideways|side} handle up", "raise the sideways handle"),
    "lever-pull": _task("{pull|push|swing} the lever {up|upwards}", "{raise|lift} the lever"),
    "peg-insert-side": _task("{insert|slide|put} the {peg|green peg} into the {hole|box}"),
    "peg-unplug-side": _task(
        "{unplug|remove|pull out} the {peg|plug}", "pull the {peg|plug} out to the <side>"
    ),
    "pick-out-of-hole": _task("{lift|pick|take} " + _PUCK + " out of the {hole|pit}", draws_goal=True),
    "pick-place": _task("{carry|lift|bring} " + _PUCK + " to " + _GOAL, draws_goal=True),
    "pick-place-wall": _task("{carry|lift|bring} " + _PUCK + " over the wall", draws_goal=True),
    "plate-slide": _task("{slide|push|move} " + _PLATE + " {forwards|ahead} into the {net|cage}"),
    "plate-slide-back": _task("{slide|pull|drag} " + _PLATE + " back out of the {net|cage}"),
    "plate-slide-back-side": _task(
        "{slide|pull|drag} " + _PLATE + " sideways out of the {net|cage}",
        "{slide|pull} " + _PLATE + " out to the <side>",
    ),
    "plate-slide-side": _task(
        "{slide|push|move} " + _PLATE + " sideways into the {net|cage}",
        "{slide|push} " + _PLATE + " into the net on the <side>",
    ),
    "push": _task("{push|slide|shove} " + _PUCK + " to " + _GOAL, draws_goal=True),
    "push-back": _task("{pull|drag|slide} the {block|wooden block} back to " + _GOAL, draws_goal=True),
    "push-wall": _task("{push|slide|steer} " + _PUCK + " {around|past} the wall", draws_goal=True),
    "reach": _task("{reach|touch|go to|move the hand to} " + _GOAL, draws_goal=True),
    "reach-wall": _task("{reach|touch|go to} " + _GOAL + " " + _WALL, draws_goal=True),
    "shelf-place": _task("{put|place|set} the {block|blue block} {on|onto} the shelf"),
    "soccer": _task("{kick|push|knock} the {ball|football} into the {goal|net}", "score a goal"),
    "stick-pull": _task("{pull|drag} the {thermos|jug} {with|using} the stick", draws_goal=True),
    "stick-push": _task("{push|shove} the {thermos|jug} {with|using} the stick", draws_goal=True),
    "sweep": _task(
        "{sweep|brush|slide} the {block|wooden block} to the {edge|side} of the table",
        "{sweep|slide} the block to the <side>",
    ),
    "sweep-into": _task("{sweep|brush|slide} the {block|wooden block} into the {hole|pit}"),
    "window-close": _task(
        "{close|shut} the {window|sliding window}", "slide the window {shut|closed|to the <side>}"
    ),
    "window-open": _task(
        "{open|slide open} the {window|sliding window}", "slide the window {open|to the <side>}"
    ),
}
