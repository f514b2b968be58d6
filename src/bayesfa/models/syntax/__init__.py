"""From a model in lavaan's syntax to the parts of a `Spec`.

The text becomes statements, and those become a table of cells that can hold any model which the
text states. Only then is it judged by what the parts can express.
"""
