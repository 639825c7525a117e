"""A robot's side of `ec2-jax serve`: openpi's client drives upstream MetaWorld. It imports no ec2_jax.

openpi-client needs NumPy 1, so give it an environment of its own. Run it once the server is listening:

    ec2-jax serve --policy runs/demo/policies/drawer-open/text &
    python3.12 -m venv client && client/bin/pip install openpi-client metaworld
    MUJOCO_GL=egl client/bin/python examples/openpi_client_loop.py drawer-open "open the drawer"
"""

import argparse
import os

import metaworld
import mujoco
import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

HORIZON = 300


class LeftCamera:
    """Stands where the demonstrations' `left` camera stood, and draws no shadows or goal markers either."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        model.vis.global_.fovy, model.vis.quality.offsamples = 45, 0
        self._renderer, self._view = mujoco.Renderer(model, size, size), mujoco.MjvCamera()
        self._view.lookat[:] = (0.0, 0.6, 0.0)
        x, y, z = self._view.lookat - (-0.5, 0.0, 0.4)
        self._view.distance = np.linalg.norm([x, y, z])
        self._view.azimuth, self._view.elevation = np.degrees(
            [np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]
        )
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = False
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._renderer.scene.flags[effect] = False

    def frame(self, data: mujoco.MjData) -> np.ndarray:
        self._renderer.update_scene(data, self._view, self._options)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()


def play(client: WebsocketClientPolicy, env: metaworld.SawyerXYZEnv, camera: LeftCamera, prompt: str) -> bool:
    state, step = env.reset()[0], 0
    while step < HORIZON:
        observation = {
            "observation/image": camera.frame(env.data),
            "observation/state": state[:4],  # The hand's position and the gripper's opening.
            "prompt": prompt,
            "reset": step == 0,  # `client.reset()` tells the server nothing.
        }
        for action in client.infer(observation)["actions"]:
            state, *_, info = env.step(action)
            step += 1
            if info["success"]:
                return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("prompt")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--episodes", type=int, default=20, choices=range(1, 51), metavar="1..50")
    options = parser.parse_args()

    client = WebsocketClientPolicy(options.host, options.port, os.environ.get("EC2_JAX_API_KEY"))
    benchmark = metaworld.MT1(name := f"{options.task}-v3", seed=0)
    env = benchmark.train_classes[name]()
    camera = LeftCamera(env.model, client.get_server_metadata()["image_shape"][0])
    successes = 0
    for start in benchmark.train_tasks[: options.episodes]:
        env.set_task(start)
        successes += play(client, env, camera, options.prompt)
    camera.close()
    print(f"{successes} of {options.episodes} episodes succeeded.")


if __name__ == "__main__":
    main()
