"""A real Slurm cluster in containers."""
