"""The loss as a function of the coefficients: its value, Newton's model and its minimum."""

from ._balls import Ball, solve_within_balls
from ._expansion import Expansion
from ._loss import STRUCTURES, Loss
from ._model import Metric, Model, streamed_qr, triangular_factor
from ._sphere import step_on_sphere
