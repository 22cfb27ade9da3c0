"""A real slurmdbd with MariaDB on the master, so that limits are enforced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lab.podman import podman
from lab.workspace import wait_for
from slurm_scaler.replay import sacct

from . import cluster
from .site import SlurmSite

_SLURMDBD_CONF = """\
DbdHost=localhost
SlurmUser=slurm
PidFile=/tmp/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
StoragePass=lab
"""
_SLURM_CONF = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageEnforce=associations,limits,qos\n"
# From 24.11 slurmctld refuses its old state once the cluster's ID, which slurmdbd gives, has changed.
_RESTART_SLURMCTLD = "systemctl stop slurmctld; rm -f /var/lib/slurm/slurmctld/clustername; systemctl start slurmctld"
USERS = ("u1", "u2")


def start(site: SlurmSite) -> None:
    """Both users are in account `team`, which is part of `dept`. Nothing has a limit yet."""
    if cluster.version() != "22.05":
        _install_older_client_library(site)
    site.containers.write("master", "/etc/slurm/slurmdbd.conf", _SLURMDBD_CONF)
    site.shell(
        f"echo '{_SLURM_CONF}' >> /etc/slurm/slurm.conf;"
        "chown slurm /etc/slurm/slurmdbd.conf; chmod 600 /etc/slurm/slurmdbd.conf; systemctl start mariadb;"
        "mariadb -e \"grant all on slurm_acct_db.* to slurm@localhost identified by 'lab'\"; systemctl start slurmdbd"
    )
    wait_for("slurmdbd", lambda: site.shell("sacctmgr --noheader list cluster &>/dev/null && echo up || true"))
    site.shell(
        "sacctmgr -i add cluster lab; sacctmgr -i add account dept; sacctmgr -i add account team parent=dept;"
        f"sacctmgr -i add user {','.join(USERS)} account=team;" + _RESTART_SLURMCTLD
    )
    wait_for("the associations", lambda: USERS[0] in site.shell("scontrol show assoc_mgr flags=assoc || true"))


@contextmanager
def running(site: SlurmSite) -> Iterator[None]:
    try:
        start(site)
        yield
    finally:
        site.cancel_jobs()
        site.shell(
            f"sed -i /^AccountingStorage/d /etc/slurm/slurm.conf; {_RESTART_SLURMCTLD}; systemctl stop slurmdbd;"
            "mariadb -e 'drop database if exists slurm_acct_db'; systemctl stop mariadb"
        )
        site.wait_for_slurmctld()


def replay(site: SlurmSite, options: str) -> Any:
    """Of the last hour's jobs, as the command in the manual lists them."""
    site.shell(f"{sacct.COMMAND.replace('DATE', 'now-1hours')} > history.txt")
    return site.scaler(f"replay history.txt {options}")


def _install_older_client_library(site: SlurmSite) -> None:
    """With the libmariadb of Debian 13 and later, slurmdbd dies at its first query (error 5027). Debian 12's works."""
    library = podman(
        "run", "--rm", "--network=none", cluster.image_of("22.05"), "sh", "-c", "base64 /usr/lib/*/libmariadb.so.3"
    )
    script = "mkdir -p /opt/mariadb; base64 -d > /opt/mariadb/libmariadb.so.3;"
    script += "echo LD_LIBRARY_PATH=/opt/mariadb > /etc/default/slurmdbd"
    site.containers.shell("master", script, stdin=library)
