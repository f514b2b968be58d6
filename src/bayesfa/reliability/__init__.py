"""The reliability of sums of items. `bayesfa.reliability` is the function, not this package."""

from bayesfa.reliability.item_response import information, irt_parameters
from bayesfa.reliability.scales import reliability

__all__ = ["information", "irt_parameters", "reliability"]
