"""Whole rollouts as one compiled scan: physics, pictures, backbone and policy."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ec2_jax.config import Rule
from ec2_jax.envs.engine import Ending
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.setup import Scenery, Setup, Start
from ec2_jax.envs.world import World, WorldEngine, WorldState, check_state
from ec2_jax.evaluation.rollout import Rollout, check_finite, judged
from ec2_jax.policy.core import BatchedPolicy, State
from ec2_jax.policy.traced import TracedPolicy
from ec2_jax.runtime.blocks import select_episodes
from ec2_jax.runtime.compiling import tuned_jit


class Episodes(NamedTuple):
    state: WorldState
    memory: State  # The policy's.
    steps: Int[Any, "batch"]  # Taken so far.
    solved: Bool[Any, "batch horizon"]
    qpos: Float[Any, "batch horizon joint"]  # Before each step, for films.
    finite: Bool[Any, "batch"]  # Whether all the actions have been.


def roll_out_on_device(
    engine: WorldEngine,
    setup: Setup,
    starts: Sequence[Start],
    policy: BatchedPolicy,
    state: State,
    *,
    horizon: int,
    rule: Rule,
    films: int,
    advance: Callable[[int], Any],
) -> Iterator[Rollout]:
    """As `roll_out`. The host draws the starts and reads the outcomes, and has no part in between."""
    traced = TracedPolicy.of(policy, setup.image_size)
    engine.reset(setup, starts)
    world, state = engine.world, traced.ready(state)
    if policy.variables.get("landmarks"):
        state = state._replace(layout=policy.first_layouts(engine.observe(np.arange(len(starts)))[0]))
    compiled = tuned_jit(play, static_argnums=(0, 1, 2))
    program = functools.partial(compiled, world, horizon, rule, jax.device_put(traced))
    for first in range(0, len(starts), world.size):
        block = slice(first, first + world.size)
        scenery, *beginning = select_episodes((engine.scenery, engine.state, state), block)
        ends: Episodes = world.run(program, scenery, *beginning)
        check_finite(ends.finite)
        check_state(setup, ends.state)
        advance(len(ends.steps))
        for row, start in enumerate(starts[block]):
            frames = _film(world, scenery, ends, row, setup.film_stride) if first + row < films else []
            yield judged(start, ends.solved[row], Ending(), rule, frames)


def play(
    world: World,
    horizon: int,
    rule: Rule,
    policy: TracedPolicy,
    scenery: Scenery,
    state: WorldState,
    memory: State,
) -> Episodes:
    """An episode stops at the end of the chunk in which it succeeds, and the block once all have."""

    def going(now: Episodes) -> Bool[Array, "batch"]:
        return jnp.logical_not(succeeded(now.solved, rule)) & now.state.sound & now.finite

    def look(now: Episodes) -> Episodes:
        live = going(now)
        images = world.draw(scenery, now.state.physics)
        memory, actions = policy.look(now.memory, images, now.state.proprio)
        finite = jnp.isfinite(actions).all((1, 2))
        now = now._replace(memory=memory, finite=now.finite & (finite | ~live))

        def step(now: Episodes, action: Array) -> tuple[Episodes, None]:
            at = jnp.arange(world.size), now.steps
            after = world.step(scenery, now.state, action)
            moving = live & finite & now.state.sound & (now.steps < horizon)
            return now._replace(
                state=_where(moving, after, now.state),
                steps=now.steps + moving,
                solved=now.solved.at[at].max(moving & after.solved, mode="drop"),
                qpos=now.qpos.at[at].set(now.state.physics.qpos, mode="drop"),
            ), None

        return jax.lax.scan(step, now, _where(finite, actions, jnp.zeros_like(actions)).swapaxes(0, 1))[0]

    def look_unless_over(now: Episodes, _: None) -> tuple[Episodes, None]:
        return jax.lax.cond(going(now).any(), look, lambda now: now, now), None

    count, joints = state.physics.qpos.shape
    blank = jnp.zeros(count, int), jnp.zeros((count, horizon), bool), jnp.zeros((count, horizon, joints))
    looks = -(-horizon // policy.head.config.chunk)
    return jax.lax.scan(
        look_unless_over, Episodes(state, memory, *blank, jnp.ones(count, bool)), length=looks
    )[0]


def _where(chosen: Bool[Array, "batch"], these: Any, others: Any) -> Any:
    return jax.vmap(lambda row, *trees: jax.tree.map(functools.partial(jnp.where, row), *trees))(
        chosen, these, others
    )


def _film(world: World, scenery: Scenery, ends: Episodes, row: int, stride: int) -> list[np.ndarray]:
    """Drawn afterwards from the joint positions, so that filming changes no program."""
    qpos = np.vstack([ends.qpos[row, : ends.steps[row] : stride], ends.state.physics.qpos[row]])
    scenery, physics = select_episodes((scenery, ends.state.physics), np.full(len(qpos), row))
    return list(world.call("draw", scenery, physics._replace(qpos=qpos)))
