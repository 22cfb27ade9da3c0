"""Reading and changing Slurm through its commands."""
