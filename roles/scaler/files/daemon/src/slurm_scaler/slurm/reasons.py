"""The reasons with which Slurm itself drains a node or sets it down, as its source has them from 22.05 to 26.05."""

from __future__ import annotations

import re
from functools import lru_cache

# A * stands for a word that varies, and ... for the rest of a sentence.
_REASONS = (
    # slurmctld
    "Bad core count",
    "batch job complete failure",
    "Duplicate jobid",
    "Epilog error",
    "Job env setup error",
    "NO NETWORK ADDRESS FOUND",
    "Node unexpectedly rebooted",
    "Not responding",
    "Prolog error",
    "Prolog/Epilog failure",
    # Reboots and power saving
    "POWER_DOWN_ASAP",
    "Reboot ASAP",
    "reboot complete",
    "reboot issued",
    "reboot requested",
    "reboot timed out",
    "ResumeTimeout reached",
    # A registration that does not match the configuration
    "CoreSpec differ",
    "Could not unpack gres data",
    "Failed to parse dynamic_conf nodeline",
    "Failed to set topology '*'",
    "Invalid GRES Links value ...",
    "Low CPUs",
    "Low RealMemory",
    "Low socket*core*thread count",
    "Low TmpDisk",
    "Reported active features (*) are not a superset of currently active changeable features (*)",
    "RestrictedCoresPerGPU: We can't restrict ...",
    "RestrictedCoresPerGPU=* but no gpus on node *",
    "RestrictedCoresPerGPU=* but the gpus given don't have any topology on node *",
    "gres/* count changed and jobs are using them",
    "gres/* count reported lower than configured",
    "gres/* count too low",
    "gres/* GRES autodetected core affinity ...",
    "gres/* GRES core specification ...",
    "gres/* type (*) reported but not configured",
    "gres/* type changed and jobs are using them",
    # slurmd and slurmstepd
    "Failed to set node feature(s): '*'",
    "Job step not running",
    "Kill task failed",
    "SlurmdSpoolDir is full",
    "switch_g_job_postfini failed",
    "Unknown error *",  # for a step that never ran, where Slurm has no text for that error
    # Plugins
    "Cannot collect energy data.",
    "Invalid KNL modes",
    "Node not found by capmc",
)
_FIGURES = r"(?: \([^()]*[<=][^()]*\))?"  # as in (1 < 2) and (JobId=7 StepId=0)
_ANY = "|".join(re.escape(reason).replace(r"\*", r"\S*").replace(r"\.\.\.", ".*") for reason in _REASONS)
# Slurm joins the faults of one registration with commas, or with nothing.
_FIRST = re.compile(rf"(?:{_ANY}){_FIGURES}(?:$|, |(?=gres/))")


@lru_cache(maxsize=1024)
def set_by_slurm(reason: str) -> bool:
    """Slurm adds later events after " : ", also to an operator's reason, so what comes before tells whose it is."""
    rest = reason.partition(" : ")[0].strip()
    while match := _FIRST.match(rest):
        rest = rest[match.end() :]
        if not rest:
            return True
    return False
