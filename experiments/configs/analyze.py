"""Measures a model's emergent language. docs/language.md describes it.

python -m experiments.analyze --model runs/pretrain/model --workdir runs/analyze
"""

from ml_collections import ConfigDict

from ec2_jax.stages.configs import AnalyzeConfig
from ec2_jax.stages.presets import preset_config


def get_config(preset: str = "default") -> ConfigDict:
    return preset_config(AnalyzeConfig, preset)
