"""The probes, a file for each family, in the order in which they run."""

from synthetic_zipf.checking.probes import context, data, leaks, numerics, scale, steps, targets

PROBES = (
    numerics.non_finite,
    numerics.eval_not_repeatable,
    leaks.sees_future,
    leaks.rows_leak,
    leaks.padding_leaks,
    leaks.documents_leak,
    context.ignores_context,
    context.ignores_order,
    context.cache_differs,
    targets.labels_not_shifted,
    targets.labels_shifted_twice,
    targets.padding_scored,
    targets.labels_dropped,
    scale.accumulation_biased,
    scale.gradient_misscaled,
    scale.loss_misreported,
    steps.gradient_not_cleared,
    steps.weights_not_trained,
    data.data_repeated,
    data.eval_data_trained,
)
