"""Imported by the fork server, so that workers start with Numba awake."""

import gc

gc.set_threshold(50_000)  # collecting while modules load finds nothing, and takes a sixth of the time

import segdask.pipelines.predict  # noqa: E402, F401
from segdask.core.filters import wake  # noqa: E402

wake()
