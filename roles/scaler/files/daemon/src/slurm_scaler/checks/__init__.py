"""Read-only checks along the chain from a waiting job to a node that runs it."""
