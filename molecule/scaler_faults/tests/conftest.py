from lab.slurm.fixtures import site

__all__ = ["site"]
