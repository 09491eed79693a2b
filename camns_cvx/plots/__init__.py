"""Results in, Matplotlib figures out. Each function takes `ax=` or `figure=`, and sets no style."""

from .bands import bands, regions
from .convergence import central_path, convergence, gap
from .counts import count
from .polytopes import polytope
from .signals import comparison, mixing, sources
from .summaries import barrier_summary, summary

__all__ = [
    "bands",
    "barrier_summary",
    "central_path",
    "comparison",
    "convergence",
    "count",
    "gap",
    "mixing",
    "polytope",
    "regions",
    "sources",
    "summary",
]
