"""The algorithms of mining: the index, tag transfer, training sets and near-duplicates."""

import io

import faiss
import numpy as np
import pytest
from PIL import Image

from segdask.mining import index, tags
from segdask.mining.duplicates import are_duplicates, thumbnail
from segdask.mining.training_sets import mine_set
from segdask.pipelines.scenes import draw_scene
from tests.tools import encode


def lists_of(*images):
    starts = np.cumsum([0, *map(len, images)])
    return tags.TagLists(starts, np.concatenate(images).astype(np.int64))


def clustered_points(rng, count):
    centres = rng.normal(size=(200, 32))
    points = np.float32(centres[rng.integers(200, size=count)] + rng.normal(0, 0.5, (count, 32)))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize("exact_up_to", [10**6, 0], ids=["exact", "approximate"])
def test_segments_find_the_true_nearest(rng, monkeypatch, exact_up_to):
    monkeypatch.setattr(index, "_EXACT_UP_TO", exact_up_to)
    monkeypatch.setattr(index, "_LISTED_FROM", 3000)
    points = clustered_points(rng, 50_000)
    segments = [index.build_segment(part) for part in np.split(points, [40_000, 48_000])]
    searched = index.Index(segments, probes=8)

    recalls = []
    for query in points[::500]:
        found, _ = searched.search(query, 10)
        nearest = np.argsort(-(points @ query))[:12]
        recalls.append(np.isin(found, nearest).mean())
    assert np.mean(recalls) > 0.95

    numbers = np.array([49_999, 3, 41_000])
    assert abs(searched.points(numbers) - points[numbers]).max() < 0.01


def test_a_search_takes_one_thread_and_leaves_faiss_its_own_count(rng, monkeypatch):
    counts = []
    search = faiss.IndexScalarQuantizer.search

    def search_and_count(*arguments):
        counts.append(faiss.omp_get_max_threads())
        return search(*arguments)

    monkeypatch.setattr(faiss.IndexScalarQuantizer, "search", search_and_count)
    points = clustered_points(rng, 100)
    usual = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(3)
    try:
        index.Index([index.build_segment(points)], probes=8).search(points[0], 5)
        assert counts == [1]
        assert faiss.omp_get_max_threads() == 3
    finally:
        faiss.omp_set_num_threads(usual)


def test_tags_that_never_go_together_fall_into_sets_and_the_likelier_is_kept():
    _, table = lists_of([0, 1], [3, 4], [1, 2], [0, 1, 2], [3]).table(range(5))
    sets = [np.flatnonzero(members).tolist() for members in tags.exclusive_sets(table)]
    assert sets == [[0, 1, 2], [3, 4]]
    scores = np.float32([0.25, 0.25, 0.25, 0.75, 0.5])
    assert tags.choose(scores, table) == pytest.approx([0.2, 0.2, 0.2, 0.75, 0.5])


def test_negatives_share_the_other_tags_and_are_fetched_if_no_neighbour_will_do():
    lists = lists_of([0, 1, 2], [0, 5], [0, 1, 2], [0, 1], [4], [1, 2], [1])
    neighbours = np.arange(4)

    def similarity(images):
        return -images.astype(np.float32)

    assert mine_set(2, None, neighbours, lists, similarity, (2, 1)) == (2, "object", [0, 2], [3])
    assert mine_set(0, None, neighbours, lists, similarity, (2, 1)) == (0, "scene", [0, 1], [5])


def test_copies_are_near_duplicates_and_other_scenes_are_not():
    pixels, _ = draw_scene(1)
    original = thumbnail(pixels)
    image = Image.fromarray(pixels)
    shrunk = image.resize((100, 66))
    compressed = Image.open(io.BytesIO(encode(image, "JPEG", quality=25)))
    cropped = image.crop((24, 8, 240, 152))
    for copy in (shrunk, compressed, cropped):
        assert are_duplicates(thumbnail(np.asarray(copy)), original)
    for seed in range(2, 12):
        other, _ = draw_scene(seed)
        assert not are_duplicates(thumbnail(other), original)
