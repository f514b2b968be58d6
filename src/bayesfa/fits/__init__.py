"""Putting a fit together from any sampler's draws, and reading its free variables again."""
