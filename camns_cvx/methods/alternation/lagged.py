"""Parameters that follow the iterate, one alternation behind."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from ...stage import assign


class Lagged(cp.Parameter):
    """A Parameter that takes the value `function(of.value)` between alternations.

    Use it inside a formulation for reweighting, for the tangent of a concave penalty, or for a
    constraint that depends on where a peak lies. `attributes` are a Parameter's, such as
    `nonneg=True`. The function is first called on random values, to learn the shape.
    """

    def __init__(
        self, function: Callable[[np.ndarray], Any], of: cp.Expression, **attributes: Any
    ) -> None:
        trial = function(0.5 + np.random.default_rng(0).random(of.shape))
        attributes.setdefault("name", f"{getattr(function, '__name__', 'lagged').strip('<>')}")
        super().__init__(np.shape(trial), **attributes)
        self._function, self.of = function, of
        self.follow()

    def follow(self, is_trial: bool = False) -> None:
        """At a trial point, which may be extreme, a failure only leaves NaN."""
        if (followed := self.of.value) is None:
            return
        followed = np.array(followed)
        if not is_trial:
            self.value = self._function(followed)
            return
        try:
            with np.errstate(all="ignore"):
                assign(self, np.asarray(self._function(followed), float))
        except np.linalg.LinAlgError:
            assign(self, np.full(self.shape, np.nan))

    def rewrite(self, rewritten: Callable[[cp.Expression], cp.Expression]) -> None:
        self.of = rewritten(self.of)
