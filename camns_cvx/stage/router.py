"""Solving a model by the first route whose answer passes the check."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ..errors import FormulationError, SolveError
from .check import FEASIBILITY
from .evaluation import measure
from .internals import assign
from .model import Model
from .reading import NoMatch
from .route import Route, Settings
from .trees import Watch, describe, nodes

# Up to this many entries, evaluating the objective as written costs next to nothing.
FEW_ENTRIES = 2**14
# Beyond this many, a sparse matrix is not made dense just to evaluate it.
MOST_SPARSE_ENTRIES = 2**18


class NoOptimum(SolveError):
    """Infeasible or unbounded, and confirmed, so that no other route need be asked."""


class Router:
    """`route` gave the latest answer. `handovers` counts each reason for going on to another.

    With `after`, only the routes that follow that one are tried: a route that reduces a problem
    gives the smaller one to such a router.
    """

    def __init__(self, model: Model, settings: Settings, after: Route | None = None) -> None:
        self.model, self._settings = model, settings
        kinds = list(settings.routes)
        self._untried = kinds[kinds.index(type(after)) + 1 :] if after else kinds
        self._matched: list[Route] = []
        self._audited: dict[int, Watch] = {}
        self._refusals: list[str] = []
        self._cause = ""
        self.handovers: Counter[str] = Counter()
        if (first := next(self._routes(), None)) is None:
            raise FormulationError(f"no route takes the problem: {'; '.join(self._refusals)}")
        self.route = first
        self._first_refusals = list(dict.fromkeys(filter(None, self._refusals)))

    @property
    def why(self) -> str:
        reasons = [*self._first_refusals, self._cause, self.route.why]
        return "; ".join(filter(None, reasons))

    def _routes(self) -> Iterator[Route]:
        yield from self._matched
        while self._untried:
            try:
                self._matched.append(self._untried[0](self.model, self._settings))
            except (NoMatch, SolveError) as reason:
                self._refusals.append(str(reason))
                del self._untried[0]
            else:
                del self._untried[0]
                yield self._matched[-1]

    def value(self) -> float:
        return self._matched[0].value() if self._is_large else self.model.value()

    def run(self, exact: bool = True) -> float:
        """Leave a checked answer in the variables, and return the sum of the terms there."""
        self._require_consistent_bounds()
        variables, self._cause = self.model.variables, ""
        start = [variable.value for variable in variables]
        routes, failure = self._routes(), None
        while True:
            try:
                route = next(routes, None)
            except ValueError as refusal:  # the plainer route would not fit in memory
                raise SolveError(f"{failure}, and {refusal}") from None
            if route is None:
                assert failure is not None
                raise failure
            try:
                value = self._checked(route, route.solve() if exact else route.improve(), exact)
            except NoOptimum:
                raise
            except (SolveError, NoMatch, np.linalg.LinAlgError) as error:
                self._cause = self._cause or str(error)
                self.handovers[str(error)] += 1
                failure = error if isinstance(error, SolveError) else SolveError(str(error))
                for variable, before in zip(variables, start, strict=True):
                    assign(variable, before)
            else:
                self.route = route
                return value

    def _require_consistent_bounds(self) -> None:
        bounds = self.model.check.bounds
        for variable, box in bounds.boxes().values():
            if box.is_empty:
                named = ", ".join(map(describe, bounds.on(variable)))
                raise NoOptimum(f"the problem is infeasible: no value meets {named}", "infeasible")

    def _checked(self, route: Route, claimed: float | None, exact: bool) -> float:
        if breach := self.model.check.breach():
            raise SolveError(f"the answer of the {route.solver} solver breaks {breach}")
        if claimed is None or self._is_audit_due(route, exact):
            value = self.model.value()
            if claimed is not None and not self._agrees(claimed, value):
                raise SolveError(
                    f"the {route.solver} solver minimised another objective: it found "
                    f"{claimed:.7g} where the terms as written give {value:.7g}"
                )
            own = self._settings.own(self.model.parameters)
            self._audited[id(route)] = Watch(own if self._is_large and claimed is not None else ())
        else:
            value = claimed
        if not np.isfinite(value):
            raise SolveError(f"the objective is not finite at the {route.solver} solver's answer")
        return float(value)

    @cached_property
    def _is_large(self) -> bool:
        return any(node.size > FEW_ENTRIES for term in self.model.terms for node in nodes(term))

    def _is_audit_due(self, route: Route, exact: bool) -> bool:
        """Evaluating a large fit as written costs more than the step that the route has taken.

        What can go wrong is the reading of the tree, so it is audited once for each reading.
        """
        audit = self._audited.get(id(route))
        if not self._is_large:
            return exact or audit is None
        if not exact or (audit is not None and not audit.changed()):
            return False
        data = (leaf for term in self.model.terms for leaf in term.constants())
        return not any(sp.issparse(c.value) and c.size > MOST_SPARSE_ENTRIES for c in data)

    def _agrees(self, claimed: float, value: float) -> bool:
        difference = abs(claimed - value)
        if difference <= FEASIBILITY * abs(value) < np.inf:
            return True
        with np.errstate(all="ignore"):  # terms can cancel, or a fit be exact
            size = sum(np.sum(measure(term, np.abs)[1]) for term in self.model.terms)
        return bool(difference <= 1e-9 * size)
