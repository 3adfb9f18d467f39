"""The settings of mining."""

from typing import Annotated

from msgspec import Meta

from segdask.core.settings import Count, Settings, Share, Weight
from segdask.mining.gist import Cue
from segdask.recognition.alternation import Alternation


class Mining(Settings, frozen=True):
    cues: Annotated[tuple[Cue, ...], Meta(min_length=1)] = ("gist", "tiny", "colours", "words", "backbone")
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 256  # of the space that is searched
    region_dimensions: Annotated[int, Meta(ge=2, le=1024)] = 384  # that are kept of a retrieved image's regions
    probes: Count = 48  # lists to scan in each approximate segment of the index; more are slower, and miss less
    neighbours: Annotated[int, Meta(ge=1, le=2000)] = 400  # that vote
    synonyms: str = ""  # a table `tag,label`, and perhaps `relation`: synonym, kind or part
    tags: Count = 5  # the most to list for an image
    rarity: Weight = 0.6  # how far rare tags are listed before common ones of the same score
    prior_rarity: Weight = 0.6  # the same, where the scores are priors on the pixels
    sure: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the share of the best score from which a tag's prior is 1
    least_listed: Share = 0.05  # the least score of a tag that is listed
    least_learned: Share = 0.05  # and of one that is looked for in the pixels
    positives: Count = 20  # images for each tag
    negatives: Count = 15
    omissions: Share = 0.4  # the prior on a tag that a training image lacks, if its other tags always go with that
    clutter: Share = 0.02  # the odds that a region of an image with several tags is none of them
    learner: Alternation = Alternation(starts=4, turns=8, dimensions=144, cells=6000, decay=0.05)
