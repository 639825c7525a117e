"""One MetaWorld episode on the C engine. Upstream's own code resets, steps and scores it."""

import functools
import gc
import math
import warnings
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float, UInt8
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from ec2_jax.envs.metaworld.success import View
from ec2_jax.envs.metaworld.tasks import TASKS
from ec2_jax.envs.rendering import Layer, Renderer
from ec2_jax.envs.setup import Setup, Snapshot, Start, foreign_starts
from ec2_jax.envs.simulation import Expert, Simulation

# The experts warn whenever they ask for more than full speed, which is most of the time.
warnings.filterwarnings("ignore", message="Constant.s. may be too high")


class _Scene:
    """A task's compiled model, shared by all its episodes: compiling costs as much as 300 steps."""

    def __init__(self, task: str, image_size: int) -> None:
        gc.collect()  # Evicted scenes sit in reference cycles, and each holds tens of megabytes.
        upstream: Any = ALL_V3_ENVIRONMENTS[f"{task}-v3"]
        self.template = upstream()
        self.model = model = self.template.model
        self.pristine = self.layout()
        self._image_size = image_size

        def share_model(_: Any) -> tuple[mujoco.MjModel, mujoco.MjData]:
            return model, mujoco.MjData(model)

        self.make_env = type(upstream.__name__, (upstream,), {"_initialize_simulation": share_model})

    @functools.cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.model, self._image_size)

    def layout(self) -> tuple[np.ndarray, np.ndarray]:
        """All that upstream's resets write into the model."""
        return self.model.body_pos.copy(), self.model.site_pos.copy()

    def arrange(self, layout: tuple[np.ndarray, np.ndarray]) -> None:
        self.model.body_pos[:], self.model.site_pos[:] = layout


_scene = functools.lru_cache(maxsize=2)(_Scene)  # A task's own, and one that lends it starts.


class MetaWorldSimulation(Simulation):
    def __init__(self, setup: Setup, start: Start) -> None:
        self.setup = setup
        self._scene = _scene(setup.task, setup.image_size)
        self._scene.arrange(self._scene.pristine)
        env = self.env = self._scene.make_env()
        # Experts read the goal, and the cached observation space would clip it to zero.
        env._partially_observable = False
        del env.sawyer_observation_space
        env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
        env.max_path_length = math.inf
        self.model, self.data = env.model, env.data
        self.rng = env.np_random = start.rng()
        if setup.starts_from:
            env._random_reset_space = self._borrowed_starts()
        # Upstream settles the hand twice, and wipes the first from the state. Only that one is skipped.
        env._reset_hand = lambda: delattr(env, "_reset_hand")
        env.init_tcp = np.zeros(3)
        self.observation: np.ndarray = env.reset()[0]
        self._layout = self._scene.layout()

    def _borrowed_starts(self) -> Any:
        lender = _scene(self.setup.starts_from, self.setup.image_size).template
        if lender.model_name != self.env.model_name:
            raise foreign_starts(self.setup)
        return lender._random_reset_space

    @property
    def proprio(self) -> Float[np.ndarray, "4"]:
        """The hand's position and the gripper's opening."""
        return self.observation[:4].astype(np.float32)

    @property
    def object_position(self) -> Float[np.ndarray, "3"]:
        return self.observation[4:7]

    @property
    def renderer(self) -> Renderer:
        return self._scene.renderer

    def blank_model(self) -> mujoco.MjModel:
        self._scene.arrange(self._scene.pristine)
        return self.model

    def snapshot(self) -> Snapshot:
        limits = np.stack([self.env.mocap_low, self.env.mocap_high])
        return super().snapshot()._replace(goal=self.env._target_pos.copy(), mocap_limits=limits)

    def expert(self) -> Expert:
        policy = ENV_POLICY_MAP[f"{self.setup.task}-v3"]()
        # A copy, because some experts write into their input.
        return lambda _: np.clip(policy.get_action(self.observation.copy()), -1, 1)

    def adopt(self, qpos: Float[np.ndarray, "joint"]) -> None:
        super().adopt(qpos)
        self.observation = self.env._get_obs()

    def _arrange(self) -> None:
        self._scene.arrange(self._layout)

    def _advance(self, action: Float[np.ndarray, "4"]) -> bool:
        self.observation, _, _, _, info = self.env.step(action)
        test = TASKS[self.setup.task].protocol_tests.get(self.setup.protocol)
        return bool(test(View(self.model, self.data, self.env._target_pos)) if test else info["success"])

    def _draw(self, qpos: Float[np.ndarray, "joint"]) -> UInt8[np.ndarray, "size size 3"]:
        marker = self.env._target_pos if TASKS[self.setup.task].draws_goal else None
        return self.renderer.render(qpos, self.staging, marker, self._backdrop)

    @functools.cached_property
    def _backdrop(self) -> Layer | None:
        """Each episode has its own, because a start may move the furniture."""
        return self.renderer.backdrop(self.staging)
