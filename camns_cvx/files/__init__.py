"""Files to mixtures, and sources back to files of the same form."""

from .mixtures import Mixtures
from .reading import read
from .writing import write_mixing, write_sources

__all__ = ["Mixtures", "read", "write_mixing", "write_sources"]
