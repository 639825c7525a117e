"""`serve`: answers robots' requests for actions, until a signal stops it."""

import logging
import os
from collections.abc import Sequence

from ec2_jax.policy.observations import Keys
from ec2_jax.policy.server import API_KEY_VARIABLE, claim_address, listen
from ec2_jax.policy.streaming import load_policy

_LOG = logging.getLogger(__name__)


def run(
    policy_path: str, host: str, port: int, keys: Sequence[str], prompt: str | None, trust: Sequence[str]
) -> None:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    with claim_address(host, port, api_key) as address:
        policy = load_policy(policy_path, trust).batched
        found = Keys(policy.card, keys)
        for camera, key in found.cameras.items():
            _LOG.info("Camera %s is read from %s, as %s.", camera, key, list(policy.card.cameras[camera]))
        if found.state:
            _LOG.info("The state is read from %s, as [%d].", ", ".join(found.state), policy.card.proprio_size)
        with listen(policy, address, found, prompt, api_key) as server:
            print(f"Listening on {host} port {address.getsockname()[1]}.", flush=True)
            server.serve_forever()
