"""Imported by the fork server, so that workers start with Numba awake."""

from segdask.core.startup import start_quickly

start_quickly()

import segdask.pipelines.predict  # noqa: E402, F401
from segdask.core.filters import wake  # noqa: E402

wake()
