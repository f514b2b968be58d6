"""Rotation of one loading matrix, and alignment of posterior draws."""

from bayesfa.rotation.alignment import align
from bayesfa.rotation.matrix import Rotation, rotate
from bayesfa.rotation.selecting import select_group, select_level
from bayesfa.rotation.similarity import congruence

__all__ = ["Rotation", "align", "congruence", "rotate", "select_group", "select_level"]
