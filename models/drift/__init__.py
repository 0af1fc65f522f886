"""Have these images moved away from the training data?"""

from .baseline import Baseline
from .comparison import Comparison
from .extractors import Extractor
from .observations import FeatureSet, Observer
from .reading import read_features

__all__ = ["Baseline", "Comparison", "Extractor", "FeatureSet", "Observer", "read_features"]
