"""The processes of a run must keep their copies of the weights alike."""

from synthetic_zipf.checking.probes.fault import Evidence, Fault, listed
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.steps import StepsView

RANKS_DIVERGE = Fault(
    "ranks-diverge",
    summary="The processes end with different weights.",
    cure="Wrap the complete model in DistributedDataParallel, call that wrapper and not its .module, and take each "
    "step's last micro-batch outside no_sync(). Give every process the same learning rate and optimizer state.",
    not_reported="Shards. Local steps that end on an average. Tensors that differ from the start and get different "
    "gradients, while the rest agree, are a note: they may be shards of your own. So are weights that one process "
    "loads after its steps.",
    lies_in="loop",
)


@RANKS_DIVERGE.probe(StepsView)
def weights_differ_between_processes(steps: StepsView) -> Evidence | None:
    """A checksum of each trainable tensor is compared between the processes, at the first gradient and at the end."""
    processes = steps.checksums
    if len(processes) == 1:
        raise Skip("only one process was seen")
    names = [name for name in processes[0] if all(name in sums for sums in processes)]
    if not names:
        raise Skip("the weights are sharded")
    apart = [name for name in names if len({sums[name].last for sums in processes}) > 1]
    if not apart:
        return None
    text = f"The {len(processes)} processes end with different values in {listed(apart)}"
    if any(len({sums[name].first for sums in processes}) == 1 for name in apart):
        if steps.processes_kept_in_step:
            cure = "Load a checkpoint or averaged weights in every process, or in none."
            return Evidence(f"{text}, though every step updated them alike.", cure=cure, is_note=True)
        return Evidence(f"{text}.")
    if _gradients_agree(steps, apart):
        cure = "Begin with the same weights in every process: seed them alike, or broadcast those of rank 0."
        return Evidence(f"{text}. They differed from the start.", cure=cure)
    may_be_shards = apart != names
    return Evidence(f"{text}. They differed from the start.", is_note=may_be_shards)


def _gradients_agree(steps: StepsView, names: list[str]) -> bool:
    """In the first step."""
    norms = set()
    for step in steps.detailed:
        if step.number == 0 and step.update is not None:
            by_name = dict(zip(step.tensor_names, step.update.norms.tolist(), strict=True))
            norms.add(tuple(by_name.get(name) for name in names))
    return len(norms) == 1
