"""Whether a worker is fit for a job: it has our code, and sees our files."""

from collections.abc import Callable


def make_probe(version: str, code: str, proofs: dict[str, str]) -> Callable[[], str | None]:
    """Return a function that says what is wrong with the worker that calls it.

    `proofs` has, for each place, a file there that the worker must find. The function is nested so that it
    travels as code, and runs even where segdask is missing or older.
    """

    def probe() -> str | None:
        try:
            import segdask
            from segdask.core.digests import code_version
            from segdask.formats.files import exists
        except ImportError as error:
            return f"cannot import segdask ({error})"
        if (segdask.__version__, code_version()) != (version, code):
            return f"has segdask {segdask.__version__} ({code_version()[:8]}), not {version} ({code[:8]})"
        try:
            return next(
                (f"cannot see {url}" for url, proof in proofs.items() if not exists(proof)), None
            )
        except Exception as error:
            return f"cannot see the store: {error}"

    return probe
