"""What a process of ours sets before it imports anything large."""

import gc
import os


def start_quickly() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a pool takes time to start, and no task would use it
    gc.set_threshold(50_000)  # collecting while modules load finds nothing, and takes a sixth of the time
