"""Five portraits, and seeded generators of sources and mixtures."""

from .generators import Mixture, chromatography, mix, random_sources
from .images import portraits

__all__ = ["Mixture", "chromatography", "mix", "portraits", "random_sources"]
