"""The package as a scikit-learn transformer. See docs/scikit-learn.md."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from .calls import nmf
from .errors import describe_extra, warn
from .inputs import as_count
from .methods.given import residual_of
from .methods.noise.count import count_sources
from .separate import separate
from .stage import Formulation

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(f"cx.estimators needs scikit-learn, {describe_extra('sklearn')}") from error

# Noise leaves a few entries of A just below zero. Beyond this share of its norm, they are real.
MOST_NEGATIVE = 0.1


def _amounts(X: cp.Expression, A: cp.Expression, S: cp.Expression) -> cp.Problem:
    """S is held, and an edited face may have left it negative, so only A is constrained."""
    return cp.Problem(cp.Minimize(cp.sum_squares(X - A @ S)), [A >= 0])


class Unmixer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`X ≈ A @ S`, with a mixture in each row of X: `transform` gives A, and `components_` is S.

    Args:
        n_components: the number of sources. By default `cx.count_sources` estimates it.
        formulation: `(X, A, S) -> cp.Problem`, for `cx.nmf`. Without one, `cx.separate` runs.
        options: further arguments of that call, such as `{"assume": "zeros in mixing"}`.
        random_state: its seed.

    Attributes:
        components_: n_components × n_features.
        n_components_: their number.
        result_: the `Separation`, with its diagnostics and plots.
    """

    # HyperSpy takes any estimator with an attribute `steps` for a Pipeline, so none has that name.
    def __init__(
        self,
        n_components: int | None = None,
        *,
        formulation: Formulation | None = None,
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.formulation = formulation
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Unmixer:
        X = self._checked(X, reset=True)
        n = (
            _counted(X)
            if self.n_components is None
            else as_count(self.n_components, "n_components")
        )
        options = {"seed": self.random_state, **(self.options or {})}
        if self.formulation is None:
            self.result_ = separate(X, n, axis=0, **options)
            _warn_of_signs(self.result_.mixing)
        else:
            self.result_ = nmf(X, n, formulation=self.formulation, axis=0, **options)
        self.components_ = self.result_.sources
        self.n_components_ = self._n_features_out = n
        return self

    def transform(self, X: Any) -> np.ndarray:
        """How much of each component each row holds. By default no amount is negative."""
        check_is_fitted(self)
        return self._mixing(self._checked(X))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The mixtures that these amounts of the components make."""
        check_is_fitted(self)
        A = check_array(X, ensure_all_finite="allow-nan")
        if A.shape[1] != (n := len(self.components_)):
            raise ValueError(f"X has {A.shape[1]} columns, for {n} components")
        return A @ self.components_

    def score(self, X: Any, y: Any = None) -> float:
        """The share of X's sum of squares that the components explain: 1 − ‖X − AS‖²/‖X‖²."""
        check_is_fitted(self)
        X = self._checked(X)
        return 1 - residual_of(X, self._mixing(X), self.components_) ** 2

    def _mixing(self, X: Any) -> np.ndarray:
        # A result that has been pickled, as for a parallel search, has lost its function.
        formulation = self.result_.formulation or self.formulation
        if formulation is None:
            return self.result_.mixing_for(X, formulation=_amounts)
        return replace(self.result_, formulation=formulation).mixing_for(X)

    def _checked(self, X: Any, reset: bool = False) -> Any:
        if np.ma.isMaskedArray(X):  # scikit-learn would drop the mask
            X = np.where(X.mask, np.nan, X.data)
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _counted(X: Any) -> int:
    count = count_sources(X)
    if count.best is None:
        raise ValueError(f"give n_components, as it cannot be estimated: {count.why}")
    return count.best


def _warn_of_signs(A: np.ndarray) -> None:
    if np.nansum(A.clip(max=0) ** 2) > MOST_NEGATIVE**2 * np.nansum(A**2):
        warn(
            "this data needs negative amounts, as after centring, and transform gives none. "
            "Fit the data as measured, or take signed amounts from result_.mixing_for(X)"
        )
