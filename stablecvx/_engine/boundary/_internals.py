"""The classes and tables that we need, and that CVXPY does not export from its top level."""

from cvxpy import settings as cvxpy_settings
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.diag import diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index as Slice
from cvxpy.atoms.affine.index import special_index as FancyIndex
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.constraints import PSD, SOC, Equality, ExpCone, Inequality, NonNeg
from cvxpy.constraints import Zero as ZeroCone
from cvxpy.error import DNLPError
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution as CvxpySolution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver as ConicInterface
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP
from cvxpy.reductions.solvers.solver import Solver as Interface
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
