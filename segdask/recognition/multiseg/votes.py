"""Each region votes on the class of the superpixels in it (thesis, equations 7.1 and 7.2)."""

from segdask.core.types import Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import Scorer
from segdask.recognition.classifiers.forest import Forest
from segdask.recognition.feature_extraction import Layout
from segdask.recognition.multiseg.homogeneity_and_affinity import predict_homogeneity


def gather_votes(
    classifier: Scorer, homogeneity: Forest | None, layout: Layout, table: Table
) -> Floats:
    """Return the votes of each superpixel's regions: (partitions, superpixels, classes).

    They are weighted so that their mean over the partitions is the superpixel's probabilities.
    """
    votes = classifier(table)[layout.regions]
    if homogeneity is None:
        return votes
    weights = predict_homogeneity(homogeneity, layout, table)[layout.regions, None]
    return votes * (weights / weights.mean(0))
