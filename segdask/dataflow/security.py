"""Mutual TLS, which is required beyond loopback: whoever reaches a scheduler can run code."""

import ipaddress
import os
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_config_path

from segdask.core.errors import SegdaskError
from segdask.core.extras import require

CERTIFICATE = "cluster.pem"
KEY = "cluster.key"


def certificate_folder(folder: str = "") -> Path:
    default = os.environ.get("SEGDASK_CERTIFICATES") or user_config_path("segdask") / "certificates"
    return Path(folder or default).expanduser().absolute()


def make_certificates(folder: str = "") -> Path:
    """Write a self-signed certificate and its key. Every member shows it, and trusts no other."""
    require("cryptography", "cluster", load=False)
    from distributed import Security

    path = certificate_folder(folder)
    if (path / KEY).exists() or (path / CERTIFICATE).exists():
        raise SegdaskError(
            f"{path} has certificates already. "
            "To renew them, delete them there and on every machine."
        )
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    security = Security.temporary()
    _write_private(path / KEY, security.tls_client_key)
    _write_private(path / CERTIFICATE, security.tls_client_cert)
    return path


def _write_private(path: Path, text: str) -> None:
    """Write a new file that only its owner can read, from the moment that it exists."""
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def tls_config(folder: str = "") -> dict[str, object]:
    """Return the Dask settings under which scheduler, workers and client need the certificate."""
    path = certificate_folder(folder)
    key = path / KEY
    certificate = path / CERTIFICATE
    if not key.is_file() or not certificate.is_file():
        raise SegdaskError(
            f"{path} has no certificates, which a cluster needs. `segdask certificates` makes them."
        )
    config: dict[str, object] = {
        "distributed.comm.require-encryption": True,
        "distributed.comm.default-scheme": "tls",
        "distributed.comm.tls.ca-file": str(certificate),
    }
    for role in ("scheduler", "worker", "client"):
        config[f"distributed.comm.tls.{role}.cert"] = str(certificate)
        config[f"distributed.comm.tls.{role}.key"] = str(key)
    return config


def config_to_reach(address: str, folder: str = "", insecure: bool = False) -> dict[str, object]:
    """Return the Dask settings for talking to a scheduler, or refuse one that is open to others."""
    if address.startswith("tls://"):
        return tls_config(folder)
    url = address if "://" in address else f"tcp://{address}"
    if insecure or is_loopback(urlsplit(url).hostname or ""):
        return {}
    raise SegdaskError(
        f"{address} is beyond loopback and has no TLS, so anyone who reaches it can run code. "
        "Start it with `segdask scheduler` and give its tls:// address, or set cluster.insecure "
        "to accept the risk."
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
