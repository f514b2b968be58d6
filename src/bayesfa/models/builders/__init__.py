"""The functions that users call to build a model. Each chooses its parts."""
