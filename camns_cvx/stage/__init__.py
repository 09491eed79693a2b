"""Build a cvxpy problem once, solve it many times. Nothing here knows of sources or mixtures.

The rest of the package, and a route written outside it, use only the names below.
"""

from .batched import column_qp
from .batched.columns import Columns
from .batched.fits import SquaredFit, usual_size
from .batched.solver import ColumnSolver
from .bounds import NO_LIMIT, Bounds, Box, read_bound
from .check import Rows, domain_of, is_met
from .conic.scaling import largest_in
from .evaluation import measure, scalar, value_of
from .internals import (
    POWER_ATOMS,
    REARRANGEMENTS,
    Add,
    MatMul,
    assign,
    assign_dual,
    next_id,
    put_off_duals,
    shared_constant,
    skip_ids_to,
    with_args,
)
from .model import Model
from .presolve import Presolve
from .reading import (
    NoMatch,
    Piece,
    Product,
    Reader,
    Reading,
    excess_of,
    is_product_of,
    is_robust_loss,
    product_in,
)
from .refusals import NotConvex, require_convex
from .route import Route, Settings
from .routes import ROUTES, Batched, Direct, LeastSquares
from .routes.hinge import read_walls
from .stage import Formulation, Stage, build
from .summary import StageSummary, Summarised, source_of
from .trees import (
    Watch,
    contains,
    dense,
    describe,
    minimised,
    nodes,
    require_values,
    rewrite,
    signed_terms,
    substitute_nodes,
    summands,
)
