"""Physics batched on the device."""
