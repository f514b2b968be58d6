"""From a model in lavaan's syntax to the parts of a `Spec`.

The text becomes statements (`formulas`), which say what role each name has (`cast`). Once the rows
are read, a table holds every cell in every group (`parameter_table`, `waves`, `equalities`). Its
factors get scales that suit the sampler (`rescaling`), and whatever then differs from the usual
layout becomes a tie (`unusual_cells`).
"""
