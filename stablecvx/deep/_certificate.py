"""What holds for each of DGBR's blocks."""

from __future__ import annotations

from dataclasses import dataclass

from .._common import magnitude
from .._engine import Certificate


@dataclass(frozen=True)
class DeepCertificate(Certificate):
    """A `Certificate` for W and beta under the final network, and figures for the network.

    ``converged`` says that all seven bounds hold, and that W and beta meet the KKT conditions with
    the network fixed. It claims nothing more for the network, whose step is not convex.

    Attributes
    ----------
    network_residual : float
        With W and beta fixed, the fraction of the loss's gradient in the network that multipliers
        of λ1, λ2 and λ7 cannot account for. It is 0 at a stationary point, and at most 1.
    network_gain : float
        The fraction by which the last round lowered the objective.
    constraints, max_violation, kkt_residual, converged, stop_reason, scope, gap
        As in `stablecvx.Certificate`.
    """

    network_residual: float = 1.0
    network_gain: float = 0.0

    def __str__(self) -> str:
        return (
            f"W and beta, with the network fixed: {super().__str__()} The network is not certified "
            f"to be optimal: its KKT residual is {magnitude(self.network_residual)}, and its last "
            f"round lowered the objective by {self.network_gain:.2%}."
        )
