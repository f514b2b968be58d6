"""The reliability of sums of items. `bayesfa.reliability` is the function, not this package."""

from bayesfa.reliability.scales import reliability

__all__ = ["reliability"]
