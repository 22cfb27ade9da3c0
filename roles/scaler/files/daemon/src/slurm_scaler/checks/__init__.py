"""Read-only checks of each step from a waiting job to a node that runs it."""
