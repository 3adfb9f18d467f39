"""Whether a worker is fit for a job: it has our code, and sees our files."""

from collections.abc import Callable

from segdask import __version__
from segdask.core.digests import package_version


def make_probe(proofs: dict[str, str]) -> Callable[[], str | None]:
    """Return a function that says what is wrong with the worker that calls it.

    `proofs` has, for each place, a file there that the worker must find. The function is nested so
    that it travels as code, and runs even where segdask is missing or older.
    """
    expected = f"{__version__} ({package_version()[:8]})"

    def probe() -> str | None:
        try:
            import segdask
            from segdask.core.digests import package_version
            from segdask.formats.files import exists
        except ImportError as error:
            return f"cannot import this version of segdask ({error})"
        found = f"{segdask.__version__} ({package_version()[:8]})"
        if found != expected:
            return f"has segdask {found}, not {expected}"
        try:
            for url, proof in proofs.items():
                if not exists(proof):
                    return f"cannot see {url}"
        except Exception as error:
            return f"cannot see the store: {error}"
        return None

    return probe


def describe_fault(name: object, address: str, fault: object) -> str:
    worker = address if name in (None, address) else f"{name} at {address}"
    return f"The worker {worker} {fault}."
