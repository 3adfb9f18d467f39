"""Histograms of oriented gradients (HOG), on a grid of cells (Dalal and Triggs, 2005)."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats

# These sizes are chosen by hand.
BINS = 12  # of 15°: turning by a multiple of that only shifts the channels
CHANNELS = BINS + 2  # then the cell's contrast, and how much lighter it is than those around it
CELL = 4  # pixels along each side


@kernel
def describe_cells(grey: Floats) -> Floats:
    """Return (CHANNELS, rows, columns), each cell normalised by the gradients of its 3 × 3."""
    n_rows = grey.shape[0] // CELL
    n_columns = grey.shape[1] // CELL
    sums = _sum_gradients(grey)
    # The cells of the margin are only partly filled, so those next to them stand in.
    energies = np.zeros((n_rows + 2, n_columns + 2), np.float32)
    for y in range(n_rows + 2):
        for x in range(n_columns + 2):
            for b in range(BINS):
                energies[y, x] += sums[min(max(y, 1), n_rows), min(max(x, 1), n_columns), b]

    cells = np.empty((CHANNELS, n_rows, n_columns), np.float32)
    for y in range(n_rows):
        for x in range(n_columns):
            block_energy = np.float32(0)
            block_light = np.float32(0)
            for v in range(3):
                row = min(max(y + v, 1), n_rows)
                for u in range(3):
                    block_energy += energies[y + v, x + u]
                    block_light += sums[row, min(max(x + u, 1), n_columns), BINS]
            scale = np.float32(9) / (block_energy + np.float32(0.25 * CELL * CELL))
            for b in range(BINS):
                cells[b, y, x] = np.sqrt(sums[y + 1, x + 1, b] * scale)
            cells[BINS, y, x] = np.float32(0.5) * np.sqrt(energies[y + 1, x + 1] * scale)
            lighter = sums[y + 1, x + 1, BINS] - block_light / 9
            cells[BINS + 1, y, x] = np.float32(0.7) * lighter * scale
    return cells


@kernel
def _sum_gradients(grey: Floats) -> Floats:
    """Return each cell's histogram and then its sum of grey levels, with a margin of one cell.

    Each pixel's gradient is shared between two bins and four cells.
    """
    height, width = grey.shape
    sums = np.zeros((height // CELL + 2, width // CELL + 2, BINS + 1), np.float32)
    one = np.float32(1)
    # These hold one row of pixels at a time.
    lengths = np.empty(width, np.float32)
    angles = np.empty(width, np.float32)
    padded = np.empty(width + 2, np.float32)
    to_the_right = padded[2:]
    row_sums = np.empty((width // CELL + 2, BINS + 1), np.float32)
    for y in range(height):
        above = grey[max(y - 1, 0)]
        below = grey[min(y + 1, height - 1)]
        for x in range(width):
            padded[x + 1] = grey[y, x]
        padded[0] = grey[y, 0]
        padded[-1] = grey[y, -1]

        # Angles are in bins, from a cubic that is within 0.6° of the arctangent.
        for x in range(width):
            dx = to_the_right[x] - padded[x]
            dy = below[x] - above[x]
            lengths[x] = np.sqrt(dx * dx + dy * dy)
            ratio = (dx if dy >= 0 else -dx) / (abs(dx) + abs(dy) + np.float32(1e-12))
            # This is the tangent of the angle from the diagonal.
            tangent = 2 * abs(ratio) - one
            from_diagonal = tangent * (np.float32(3.75) - np.float32(0.75) * tangent * tangent)
            from_vertical = np.float32(BINS / 4) + from_diagonal
            angles[x] = np.float32(BINS / 2) + (-from_vertical if ratio > 0 else from_vertical)

        row_sums[:] = 0
        for x in range(width):
            low_bin = np.uint32(min(max(angles[x], 0), BINS - 1))
            high_bin = np.uint32((low_bin + 1) % BINS)
            left = np.uint32((x + CELL // 2) // CELL)
            along = np.float32(((x + CELL // 2) % CELL + 0.5) / CELL)
            in_high = min(max(angles[x] - np.float32(low_bin), np.float32(0)), one) * lengths[x]
            for one_bin, value in ((low_bin, lengths[x] - in_high), (high_bin, in_high)):
                row_sums[left, one_bin] += (one - along) * value
                row_sums[left + 1, one_bin] += along * value
            row_sums[x // CELL + 1, BINS] += grey[y, x]

        top = (y + CELL // 2) // CELL
        down = np.float32(((y + CELL // 2) % CELL + 0.5) / CELL)
        for column in range(len(row_sums)):
            for b in range(BINS):
                sums[top, column, b] += (one - down) * row_sums[column, b]
                sums[top + 1, column, b] += down * row_sums[column, b]
            sums[y // CELL + 1, column, BINS] += row_sums[column, BINS]
    return sums
