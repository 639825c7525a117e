"""Tasks, simulation, rendering, experts and rollouts. Knows no model."""
