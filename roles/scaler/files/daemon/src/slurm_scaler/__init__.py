"""Grows and shrinks a Slurm partition with a Huawei Cloud scaling group."""
