"""A cloud, a scheduler and a clock in memory, for running the real loop without either service."""
