"""EC² (Mu et al., 2023) end to end on MetaWorld. Its time and scores are in docs/results.md.

python -m experiments.demo --workdir runs/demo
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import DemoConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "demo") -> ConfigDict:
    return preset_config(DemoConfig, preset)
