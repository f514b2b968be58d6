"""Rotation of one loading matrix, and alignment of posterior draws."""

from bayesfa.rotation.alignment import align
from bayesfa.rotation.matrix import Rotation, rotate

__all__ = ["Rotation", "align", "rotate"]
