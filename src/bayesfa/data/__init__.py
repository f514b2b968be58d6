"""Tables in, checked."""

from bayesfa.core.table import Moments, Table
from bayesfa.data import datasets
from bayesfa.data.covariance import Covariance
from bayesfa.data.intake import prepare
from bayesfa.data.labels import find_items
from bayesfa.data.new_rows import prepare_new

__all__ = ["Covariance", "Moments", "Table", "datasets", "find_items", "prepare", "prepare_new"]
