"""The settings of mining."""

from typing import Annotated

from msgspec import Meta, field

from segdask.core.settings import Count, Settings, Share, Weight
from segdask.mining.gist import Cue
from segdask.recognition.weak_labels.self_training import SelfTraining

_ALL_CUES: tuple[Cue, ...] = ("gist", "tiny", "colours", "words", "backbone")


class Mining(Settings, frozen=True):
    cues: Annotated[tuple[Cue, ...], Meta(min_length=1)] = _ALL_CUES
    """The features by which whole images are compared; `backbone` counts only with a network."""
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 256
    """The number of dimensions of the space that is searched."""
    region_dimensions: Annotated[int, Meta(ge=2, le=1024)] = 384
    """The number of principal components that are kept of a retrieved image's regions."""
    probes: Count = 48
    """The lists to scan in each approximate segment of the index. More are slower and miss less."""
    neighbours: Annotated[int, Meta(ge=1, le=2000)] = 400
    """The number of nearest tagged images that vote on an image's tags."""
    synonyms: str = ""
    """The path of a table with `tag,label`, and perhaps `relation`: synonym, kind or part."""
    tags: Count = 5
    """The most tags to list for an image."""
    rarity: Weight = 0.6
    """How far rare tags are preferred to common ones of the same score, when tags are listed."""
    prior_rarity: Weight = 0.6
    """How far rare tags are preferred when their scores serve as priors on the pixels."""
    saturation: Annotated[float, Meta(gt=0, le=1)] = field(default=1.0, name="sure")
    """The share of the best score from which a tag's prior is 1."""
    least_listed: Share = 0.05
    """The least score of a tag that is listed."""
    least_learned: Share = 0.05
    """The least score of a tag that is looked for in the pixels."""
    positives: Count = 20
    """The number of training images with each tag."""
    negatives: Count = 15
    """The number of training images without each tag."""
    omissions: Share = 0.4
    """The prior on a tag that a training image lacks, if its other tags always go with that."""
    clutter: Share = 0.02
    """The odds that a region of an image with several tags is none of them."""
    learner: SelfTraining = SelfTraining(
        starts=4, iterations=8, dimensions=144, superpixels=6000, decay=0.05
    )
    """The self-training that learns each image's model from its training set."""
