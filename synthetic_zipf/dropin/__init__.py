"""The function-style API: a drop-in for `neuralops.data.synthetic_generator`."""
