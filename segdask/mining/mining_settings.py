"""The settings of mining."""

from typing import Annotated

from msgspec import Meta

from segdask.core.settings import Count, Settings, Share, Weight
from segdask.mining.gist import Cue
from segdask.recognition.weak_labels.self_training import SelfTraining


class Mining(Settings, frozen=True):
    cues: Annotated[tuple[Cue, ...], Meta(min_length=1)] = (
        "gist",
        "tiny",
        "colours",
        "words",
        "backbone",
    )
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 256
    """Of the space that is searched."""
    region_dimensions: Annotated[int, Meta(ge=2, le=1024)] = 384
    """That are kept of a retrieved image's regions."""
    probes: Count = 48
    """Lists to scan in each approximate segment of the index; more are slower, and miss less."""
    neighbours: Annotated[int, Meta(ge=1, le=2000)] = 400
    """That vote."""
    synonyms: str = ""
    """A table `tag,label`, and perhaps `relation`: synonym, kind or part."""
    tags: Count = 5
    """The most to list for an image."""
    rarity: Weight = 0.6
    """How far rare tags are listed before common ones of the same score."""
    prior_rarity: Weight = 0.6
    """The same, where the scores are priors on the pixels."""
    sure: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The share of the best score from which a tag's prior is 1."""
    least_listed: Share = 0.05
    """The least score of a tag that is listed."""
    least_learned: Share = 0.05
    """And of one that is looked for in the pixels."""
    positives: Count = 20
    """Images for each tag."""
    negatives: Count = 15
    omissions: Share = 0.4
    """The prior on a tag that a training image lacks, if its other tags always go with that."""
    clutter: Share = 0.02
    """The odds that a region of an image with several tags is none of them."""
    learner: SelfTraining = SelfTraining(
        starts=4, turns=8, dimensions=144, superpixels=6000, decay=0.05
    )
