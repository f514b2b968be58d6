"""Adjusting a fit's reported variables to how much its rows really vary."""
