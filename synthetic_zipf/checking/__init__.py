"""The checker behind `watch` and `check`.

A run is recorded, the record and the model are turned into four views, and each probe looks for one fault in one
view. Each part below imports only the parts after it.

    judge        runs the probes, and writes the report
    dry_run/     records a few steps of a Trainer for `check`, and undoes them
    probes/      the faults, with the probes that find them: add yours here
    unjudgeable  refuses a run that no probe could judge
    step_table   makes the table of a run's steps from its record
    views/       what a probe may look at: the model, the losses, the steps or the rows
    recording/   the hooks on a running loop, and the record that they leave
    loss/        from a gradient to each position's target and weight
    rows/        which of the source's rows a batch holds
    model/       the model under test: its logits for given tokens, and which tokens influence which
    calls/       one call of a model: its arguments, its padding and documents, and its logits
    figures/     the table of a run's steps, its plot, and the comparison of two runs

`report` and `advice` are what the user reads. `skip` has the exceptions by which a probe, or the whole checker,
declines to judge. `tolerances` has the thresholds that decide a verdict, and `torch_internals` each private name of
torch.
"""
