import dask.array
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min

from segdask.core.errors import UsageError
from segdask.vocabulary import kmeans


@pytest.mark.parametrize(("n_blobs", "offset"), [(1, 0), (30, 0), (90, 0), (30, 10_000)])
def test_inertia_is_within_a_percent_of_scikit_learns(rng, n_blobs, offset):
    blobs = offset + 3 * rng.normal(size=(n_blobs, 16))
    points = blobs[rng.integers(n_blobs, size=20_000)] + rng.normal(size=(20_000, 16))
    _, distances = pairwise_distances_argmin_min(points, kmeans(points, 30).astype(float))
    assert np.square(distances).sum() < 1.01 * KMeans(30, random_state=0).fit(points).inertia_


def test_a_dask_array_gives_the_same_bytes_however_it_is_chunked(rng):
    points = rng.random((50_000, 4), np.float32)
    centres = kmeans(points, 9, seed=4)
    assert_array_equal(kmeans(dask.array.from_array(points, (7001, 3)), 9, seed=4), centres)
    assert not np.array_equal(kmeans(points, 9, seed=5), centres)


def test_more_centres_than_distinct_rows_all_land_on_rows():
    centres = kmeans(np.repeat([[0, 0], [8, 8]], 20, axis=0), 5)
    assert np.unique(centres.round(3), axis=0).tolist() == [[0, 0], [8, 8]]


@pytest.mark.parametrize(
    ("points", "k"), [(np.ones((3, 2)), 4), (np.ones(5), 2), (np.full((5, 2), np.nan), 2)]
)
def test_impossible_input_is_refused(points, k):
    with pytest.raises(UsageError):
        kmeans(points, k)
