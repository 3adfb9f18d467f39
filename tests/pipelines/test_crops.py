"""Random crops of the training images."""

import numpy as np
import pytest

import segdask
from segdask.pipelines.stages.pictures import View
from segdask.pipelines.training import describe


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_crop_shows_the_same_part_of_an_image_and_of_its_larger_mask(mirrored):
    places = np.dstack(np.indices((60, 90)))
    larger = places.repeat(3, axis=0).repeat(3, axis=1)
    corners = set()
    for checksum in range(20):
        view = View(mirrored, crop=1)
        small, large = (view.of(array, checksum) for array in (places, larger))
        assert 29 <= len(small) <= 49
        assert abs(small[[0, -1], [0, -1]] - large[[0, -1], [0, -1]]).max() <= 1
        corners.add(tuple(small[0, 0]))
    assert len(corners) > 10


def test_a_crop_of_one_pixel_is_that_pixel():
    assert View(crop=1).of(np.ones((1, 1)), checksum=0).shape == (1, 1)


@pytest.mark.parametrize(("data", "n_views"), [("train", 3), ("tagged", 1)])
def test_only_images_with_masks_are_cropped(patchwork, monkeypatch, data, n_views):
    seen = []
    training_set = describe.Examples.training_set

    def recording(examples, *arguments):
        seen.append(training_set(examples, *arguments))
        return seen[-1]

    monkeypatch.setattr(describe.Examples, "training_set", recording)
    model = segdask.train(patchwork / data, config="classic", sampling={"crops": 2})
    assert np.bincount(seen[0].groups).tolist() == [n_views] * 48
    segdask.predict(model, patchwork / "test").write("out")
    assert segdask.evaluate("out", patchwork / "test").global_accuracy > 80
