"""The errors of density estimates when the true density is known.

`truth` is a kdearray density on any array library, or a frozen SciPy distribution. Everything is
computed by quadrature in NumPy's float64, so nothing here can be traced by JAX.
"""

from ._integrated import amise, mise, optimal_bandwidth
from ._ise import ise
from ._pointwise import bias, expectation, mse, variance

__all__ = ["amise", "bias", "expectation", "ise", "mise", "mse", "optimal_bandwidth", "variance"]
