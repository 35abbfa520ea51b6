"""The wording of the rules about data loading that only a run can find."""

from typing import Literal, TypeAlias

from torchguard.model.findings import Advice

Sharers: TypeAlias = Literal["workers", "epochs", "ranks"]

_WHO: dict[Sharers, str] = {
    "workers": "The workers of this loader start",
    "epochs": "Each epoch of this loader starts",
    "ranks": "The ranks start",
}


def duplicate_stream(sharers: Sharers, generator: str, *, held: bool, in_worker: bool) -> Advice:
    if not in_worker:
        fix = "Add the rank to its seed"
    elif held:
        fix = "Make it anew in a worker_init_fn, from torch.utils.data.get_worker_info().seed"
    else:
        fix = "Seed it from torch.initial_seed() in worker_init_fn, or leave the seeding to torch"
    if in_worker and sharers == "ranks":
        fix += ", and give each rank its own seed"
    if sharers == "epochs":
        fix += "; seed the loader's own generator only once"
    return Advice(
        f"{_WHO[sharers]} {generator} from the same state, so the same random numbers repeat", fix
    )


def missing_set_epoch(epoch: int) -> Advice:
    return Advice(
        f"This DistributedSampler is iterated again at epoch {epoch}, so the order repeats",
        "Call sampler.set_epoch(epoch) before each epoch, or pass shuffle=False",
    )


def rank_split() -> Advice:
    return Advice(
        "random_split gives the ranks different splits, so one trains on what another validates on",
        "Pass generator=torch.Generator().manual_seed(SEED), with the same seed on every rank",
    )
