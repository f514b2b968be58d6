"""What every room shares: errors, the checked table, the saved format and `Draws`."""
