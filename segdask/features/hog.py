"""Histograms of oriented gradients, on a grid of cells (Dalal and Triggs, 2005)."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Floats

BINS = 12  # of 15°: turning by a multiple of that only shifts the channels
CHANNELS = BINS + 2  # then the cell's contrast, and how much lighter it is than those around it
CELL = 4  # pixels


@kernel
def describe_cells(grey: Floats) -> Floats:
    """Return (CHANNELS, rows, columns). Each cell is normalised by the gradients of the nine around it."""
    rows, columns = grey.shape[0] // CELL, grey.shape[1] // CELL
    sums = _sum_gradients(grey)
    energies = np.zeros((rows + 2, columns + 2), np.float32)
    for y in range(rows + 2):
        for x in range(columns + 2):
            for b in range(BINS):
                energies[y, x] += sums[min(max(y, 1), rows), min(max(x, 1), columns), b]
    out = np.empty((CHANNELS, rows, columns), np.float32)
    for y in range(rows):
        for x in range(columns):
            energy = light = np.float32(0)
            for v in range(3):
                for u in range(3):
                    energy += energies[y + v, x + u]
                    light += sums[min(max(y + v, 1), rows), min(max(x + u, 1), columns), BINS]
            scale = np.float32(9) / (energy + np.float32(0.25 * CELL * CELL))
            for b in range(BINS):
                out[b, y, x] = np.sqrt(sums[y + 1, x + 1, b] * scale)
            out[BINS, y, x] = np.float32(0.5) * np.sqrt(energies[y + 1, x + 1] * scale)
            out[BINS + 1, y, x] = np.float32(0.7) * (sums[y + 1, x + 1, BINS] - light / 9) * scale
    return out


@kernel
def _sum_gradients(grey: Floats) -> Floats:
    """Each pixel is shared between two directions and four cells. The table has a margin of one cell."""
    height, width = grey.shape
    sums, one = (
        np.zeros((height // CELL + 2, width // CELL + 2, BINS + 1), np.float32),
        np.float32(1),
    )
    lengths, angles, padded = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width + 2, np.float32),
    )
    band, right = np.empty((width // CELL + 2, BINS + 1), np.float32), padded[2:]
    for y in range(height):
        above, below = grey[max(y - 1, 0)], grey[min(y + 1, height - 1)]
        for x in range(width):
            padded[x + 1] = grey[y, x]
        padded[0], padded[-1] = grey[y, 0], grey[y, -1]
        for x in range(width):
            dx, dy = right[x] - padded[x], below[x] - above[x]
            lengths[x] = np.sqrt(dx * dx + dy * dy)
            ratio = (dx if dy >= 0 else -dx) / (abs(dx) + abs(dy) + np.float32(1e-12))
            tangent = (
                2 * abs(ratio) - one
            )  # of the angle from the diagonal; the cubic is within 0.6° of its arctangent
            turn = np.float32(BINS / 4) + tangent * (
                np.float32(3.75) - np.float32(0.75) * tangent * tangent
            )
            angles[x] = np.float32(BINS / 2) + (-turn if ratio > 0 else turn)
        band[:] = 0
        for x in range(width):
            low, left = (
                np.uint32(min(max(angles[x], 0), BINS - 1)),
                np.uint32((x + CELL // 2) // CELL),
            )
            high, along = (
                np.uint32((low + 1) % BINS),
                np.float32(((x + CELL // 2) % CELL + 0.5) / CELL),
            )
            upper = min(max(angles[x] - np.float32(low), np.float32(0)), one) * lengths[x]
            for side, value in ((low, lengths[x] - upper), (high, upper)):
                band[left, side] += (one - along) * value
                band[left + 1, side] += along * value
            band[x // CELL + 1, BINS] += grey[y, x]
        top, down = (y + CELL // 2) // CELL, np.float32(((y + CELL // 2) % CELL + 0.5) / CELL)
        for column in range(len(band)):
            for b in range(BINS):
                sums[top, column, b] += (one - down) * band[column, b]
                sums[top + 1, column, b] += down * band[column, b]
            sums[y // CELL + 1, column, BINS] += band[column, BINS]
    return sums
