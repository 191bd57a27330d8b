"""What a probe may look at: the model, the losses, the steps or the rows. The views interpret the record."""
