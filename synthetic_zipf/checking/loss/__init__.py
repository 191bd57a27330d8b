"""From the gradient of a loss to each position's target and weight, without seeing the code of that loss."""
