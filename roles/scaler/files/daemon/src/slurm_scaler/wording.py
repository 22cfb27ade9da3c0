"""Small helpers for messages."""

from __future__ import annotations


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def slurm_version(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]:02}"
