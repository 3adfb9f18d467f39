"""Mutual TLS. Whoever reaches a Dask scheduler can run code on its workers, so beyond loopback it is required."""

import ipaddress
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from platformdirs import user_config_path

from segdask.core.errors import SegdaskError

CERTIFICATE, KEY = "cluster.pem", "cluster.key"


def certificate_folder(folder: str = "") -> Path:
    default = os.environ.get("SEGDASK_CERTIFICATES") or user_config_path("segdask") / "certificates"
    return Path(folder or default).expanduser().absolute()


def make_certificates(folder: str = "") -> Path:
    """Write a self-signed certificate and its key. Every member shows it, and trusts nothing else."""
    from distributed import Security

    path = certificate_folder(folder)
    if (path / KEY).exists() or (path / CERTIFICATE).exists():
        raise SegdaskError(
            f"{path} has certificates already. To renew them, delete them there and on every machine."
        )
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    made = Security.temporary()
    for name, text in ((KEY, made.tls_client_key), (CERTIFICATE, made.tls_client_cert)):
        with open(path / name, "x", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
            file.write(text)
    return path


def tls_config(folder: str = "") -> dict[str, Any]:
    """Return the Dask settings under which scheduler, workers and client all require the certificate."""
    path = certificate_folder(folder)
    if not (path / KEY).is_file() or not (path / CERTIFICATE).is_file():
        raise SegdaskError(
            f"{path} has no certificates, which a cluster needs. `segdask certificates` makes them."
        )
    config = {
        "require-encryption": True,
        "default-scheme": "tls",
        "tls.ca-file": str(path / CERTIFICATE),
    }
    for role in ("scheduler", "worker", "client"):
        config |= {f"tls.{role}.cert": str(path / CERTIFICATE), f"tls.{role}.key": str(path / KEY)}
    return {f"distributed.comm.{key}": value for key, value in config.items()}


def config_to_reach(address: str, folder: str = "", insecure: bool = False) -> dict[str, Any]:
    """Return the Dask settings for talking to a scheduler, or refuse one that is open to others."""
    if address.startswith("tls://"):
        return tls_config(folder)
    if insecure or is_loopback(
        urlsplit(address if "://" in address else f"tcp://{address}").hostname or ""
    ):
        return {}
    raise SegdaskError(
        f"{address} is beyond loopback and has no TLS, so anyone who reaches it can run code. Start it with "
        "`segdask scheduler` and give its tls:// address, or set cluster.insecure to accept the risk."
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
