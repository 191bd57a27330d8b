"""Records a few real steps of a transformers `Trainer` for `check`, and undoes them."""
