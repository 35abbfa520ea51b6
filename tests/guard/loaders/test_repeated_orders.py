"""The same order in every epoch, and samplers whose seed differs by rank."""

# ruff: noqa: E501

import textwrap

import pytest

from tests.guard.loaders.programs import program

TRAINING = """
data, net = torch.randn(24, 2), torch.nn.Linear(2, 1)
def equal(): return torch.Generator().manual_seed(1)
def train(loader, net=net):
    seen = []
    for batch in loader:
        net(batch).sum().backward()
        with torch.no_grad():
            net.weight -= 0.01 * net.weight.grad
        seen += batch[:, 0].tolist()
    return tuple(seen)
def validate(loader):
    for batch in loader:
        with torch.no_grad():
            net(batch)
class Own(Sampler):
    epoch = 0
    def set_epoch(self, epoch): self.epoch = epoch
    def __iter__(self): return iter(np.random.default_rng(self.epoch).permutation(24))
class Deaf(Sampler):
    def __init__(self, inner): self.inner, self.epoch = inner, 0
    def set_epoch(self, epoch): self.epoch = epoch
    def __iter__(self): return iter(self.inner)
def told(loader, epoch):
    loader.sampler.set_epoch(epoch)
    return loader
"""


def training(body):
    return program(TRAINING + textwrap.dedent(body))


@pytest.mark.parametrize("how", ["", "num_workers=1", "num_workers=1, persistent_workers=True"])
def test_repeated_orders_and_their_cures(forked, how):
    outcome = forked(training(f"""
        how = dict(batch_size=4, {how})
        def orders(load): return len({{train(load(epoch)) for epoch in range(2)}})
        torchguard.seed(1)
        assert orders(lambda _: DataLoader(data, shuffle=True, generator=torchguard.generator("train"), **how)) == 1  # warned: duplicate-stream
        once = torchguard.generator("train")
        assert orders(lambda _: DataLoader(data, shuffle=True, generator=once, **how)) == 2
        def rebuilt(_):
            sampler = DistributedSampler(data, 2, 0)  # warned: missing-set-epoch
            return DataLoader(data, sampler=sampler, **how)
        assert orders(rebuilt) == 1
        assert orders(lambda e: told(DataLoader(data, sampler=DistributedSampler(data, 2, 0), **how), e)) == 2
        deaf = DataLoader(data, sampler=Deaf(Own()), **how)  # warned: missing-set-epoch
        assert orders(lambda epoch: told(deaf, epoch)) == 1
        class Heeding(Deaf):
            def set_epoch(self, epoch): self.inner.set_epoch(epoch)
        heeding = DataLoader(data, sampler=Heeding(Own()), **how)
        assert orders(lambda epoch: told(heeding, epoch)) == 2
    """)).check()  # fmt: skip
    assert sum("told a new epoch" in finding.message for finding in outcome.findings) == 1


def test_orders_that_may_repeat(forked):
    forked(training("""
        def fixed(data=data): return DataLoader(data, 4, shuffle=True, generator=equal())
        class ByLength(Deaf):
            def __iter__(self): return iter([*range(12, 24), *range(12)])
        held_out = DataLoader(data, 4, sampler=DistributedSampler(data, 2, 0))
        kept = DataLoader(data, 4, sampler=Deaf(Own()), num_workers=1, persistent_workers=True)
        for epoch in range(3):
            train(DataLoader(data, 4))
            train(told(DataLoader(data, 4, sampler=ByLength(None)), epoch))
            validate(fixed()), validate(held_out), validate(told(kept, epoch))
            train([next(iter(fixed()))])
            train(fixed(data + epoch))
            train(fixed(), torch.nn.Linear(2, 1))
        shared = DataLoader(data, 4, sampler=DistributedSampler(data, 2, 0))
        for trial in range(3):
            train(shared, torch.nn.Linear(2, 1))
        start = {name: value.clone() for name, value in net.state_dict().items()}
        for trial in range(3):
            net.load_state_dict(start)
            train(fixed())
        for epoch in range(2):
            with torchguard.allow("duplicate-stream"):
                train(fixed())
    """)).check()  # fmt: skip


def test_a_fused_optimizer_that_accumulates(forked):
    forked(training("""
        optimizer = torch.optim.Adam(net.parameters(), fused=True)
        order = equal()
        loader = DataLoader(data, 2, shuffle=True, generator=order)  # warned: duplicate-stream
        for epoch in range(2):
            order.manual_seed(0)
            for step, batch in enumerate(loader, 1):
                net(batch).sum().backward()
                if step % 6 == 0:
                    optimizer.step()
    """)).check()  # fmt: skip


def test_the_watch_steps_aside_and_keeps_nothing(forked):
    forked(training("""
        gc.disable()
        batches = iter(DataLoader(range(300), shuffle=True))
        watched = set(vars(batches))
        list(zip(range(260), batches))
        assert len(watched - set(vars(batches))) == 2
        batches = iter(DataLoader(range(300), shuffle=True))
        gone = weakref.ref(batches)
        del batches
        assert gone() is None
    """)).check()  # fmt: skip


def test_a_sampler_whose_seed_differs_by_rank(forked):
    outcome = forked(program("""
        def work(rank):
            list(DistributedSampler(range(24), 2, rank, seed=rank))  # warned: rank-split
            list(DistributedSampler(range(24), 2, rank, seed=7))
            list(DistributedSampler(range(24), 2, rank, seed=rank, shuffle=False))
            list(DistributedSampler(range(24), 1, 0, seed=rank))
            list(DistributedSampler(range(rank, 48, 2), 2, rank, seed=rank))
        on_ranks(work)
    """)).check()  # fmt: skip
    assert "same seed on every rank" in outcome.findings[0].fix
    assert "DistributedSampler" in outcome.findings[0].message


def test_a_cell_that_is_run_again(forked):
    main = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in [open("first.txt").read(), *[open("again.txt").read()] * 3]:
            shell.run_cell(cell).raise_error()
    """
    first = training("noisy = DataLoader(Data(held, random.Random(0)), 4, True, num_workers=1)")
    first += "\nshared = DataLoader(data, 4, sampler=DistributedSampler(data, 2, 0))"
    again = "train(DataLoader(data, 4, True, generator=equal())), list(noisy), train(shared)"
    forked(main, {"first.txt": first, "again.txt": again}, env={"IPYTHONDIR": "ipython"}).check()
