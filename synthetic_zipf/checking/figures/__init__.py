"""The figures of a run's steps: their table and its file, their plot, and the comparison of two runs.

Nothing here imports torch, so saved runs can be compared without it.
"""
