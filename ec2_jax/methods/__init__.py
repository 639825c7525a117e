"""Pre-training methods: models and objectives put together."""
