"""The shipped configs. Each `get_config` takes comma-separated presets."""
