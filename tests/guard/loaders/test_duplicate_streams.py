"""duplicate-stream."""

# ruff: noqa: E501

import pytest

from tests.guard.loaders.programs import program
from tests.support.programs import settings


def test_generators_that_every_worker_gets_a_copy_of(forked):
    outcome = forked(program("""
        class Compose:
            __slots__ = ("steps",)
            def __init__(self, *steps): self.steps = list(steps)
        SHARED = np.random.default_rng(1)
        def noise(self, i): return torch.rand((), generator=self.rng)
        def composed(self, i): return self.rng.steps[1].rng.random()
        def uneven(self, i): return self.rng.normal(size=5000 * i + 1)[0]
        def repeats(loader): assert len(set(epochs(loader))) < 2 * len(loader)
        for_each = dict(num_workers=2)
        repeats(DataLoader(Data(held, np.random.default_rng()), **for_each))  # warned: duplicate-stream
        repeats(DataLoader(Data(held, random.Random(1)), **for_each))  # warned: duplicate-stream
        repeats(DataLoader(Data(noise, torch.Generator()), **for_each))  # warned: duplicate-stream
        repeats(DataLoader(Data(uneven, np.random.RandomState()), **for_each))  # warned: duplicate-stream
        repeats(DataLoader(Data(lambda s, i: SHARED.random()), **for_each))  # warned: duplicate-stream
        inner = Data(composed, Compose(abs, Data(rng=random.Random(2))))
        repeats(DataLoader(Subset(ConcatDataset([inner, range(2)]), range(6)), **for_each))  # warned: duplicate-stream
        class Noise(IterableDataset):
            rng = random.Random(3)
            def __iter__(self): return (self.rng.random() for _ in range(4))
        list(DataLoader(Noise(), **for_each))  # warned: duplicate-stream
    """)).check()  # fmt: skip
    messages = [finding.message for finding in outcome.findings]
    assert any("dataset.dataset.datasets[0].rng.steps[1].rng" in text for text in messages)
    assert {finding.occurrence.workers for finding in outcome.findings} == {(0, 1)}


def test_worker_seeds_that_repeat(forked):
    outcome = forked(program("""
        data = Data(from_numpy)
        epochs(DataLoader(data, num_workers=2, worker_init_fn=lambda _: np.random.seed(1)), 1)  # warned: duplicate-stream
        epochs(DataLoader(data, num_workers=2, worker_init_fn=np.random.seed))  # warned: duplicate-stream
        epochs(DataLoader(Data(held, random.Random()), num_workers=1))  # warned: duplicate-stream
        for epoch in range(3):
            g = torch.Generator().manual_seed(1)
            for batch in DataLoader(data, shuffle=True, num_workers=1, generator=g):  # warned: duplicate-stream
                torch.rand(1)
    """)).check()  # fmt: skip
    ordered = sorted(outcome.findings, key=lambda finding: finding.line)
    assert [finding.message.split()[1] for finding in ordered] == ["workers", *["epoch"] * 3]


CORRECT = {
    "usual": """
        def seed_worker(_):
            np.random.seed(torch.initial_seed() % 2**32)
            random.seed(torch.initial_seed())
        def renew(_):
            info = get_worker_info()
            info.dataset.rng = np.random.default_rng(info.seed)
        g = torch.Generator().manual_seed(0)
        for loader in (
            DataLoader(Data(from_numpy), num_workers=2),
            DataLoader(Data(from_numpy), num_workers=2, worker_init_fn=seed_worker, generator=g),
            DataLoader(Data(held, random.Random()), num_workers=2, worker_init_fn=renew),
            DataLoader(Data(held, random.Random())),
            DataLoader(Data(from_numpy), num_workers=2, worker_init_fn=np.random.seed,
                       persistent_workers=True),
        ):
            assert len(set(epochs(loader))) == 16
    """,
    "never drawn from": """
        epochs(DataLoader(Data(rng=np.random.default_rng(0)), num_workers=2))
        epochs(DataLoader(Data(), num_workers=2, worker_init_fn=lambda _: np.random.seed(0)))
    """,
    "reseeded by the dataset": """
        def in_place(self, i):
            self.rng.seed(i)
            return self.rng.random()
        def replaced(self, i):
            self.rng = np.random.default_rng(i)
            return self.rng.random()
        def by_torch(self, i): return torch.rand((), generator=self.rng.manual_seed(i))
        def once(self, i):
            if not hasattr(self, "ready"): self.ready = self.rng.seed(torch.initial_seed())
            return self.rng.random()
        epochs(DataLoader(Data(in_place, random.Random(0)), num_workers=2))
        epochs(DataLoader(Data(in_place, np.random.RandomState(0)), num_workers=2))
        epochs(DataLoader(Data(replaced, np.random.default_rng(0)), num_workers=2))
        epochs(DataLoader(Data(by_torch, torch.Generator().manual_seed(0)), num_workers=2))
        epochs(DataLoader(Data(once, random.Random(0)), num_workers=2))
    """,
    "shuffled alike, then sharded": """
        class Shards(IterableDataset):
            def __init__(self): self.rng = random.Random(0)
            def __iter__(self):
                yield from self.rng.sample(range(8), 8)[get_worker_info().id::2]
        assert sorted(epochs(DataLoader(Shards(), num_workers=2), 1)) == list(range(8))
    """,
    "fixed validation": """
        with torch.no_grad():
            epochs(DataLoader(Data(held, random.Random(0)), num_workers=2))
        train = DataLoader(Data(), shuffle=True)
        epochs(DataLoader(Data(from_numpy), num_workers=2, worker_init_fn=np.random.seed))
    """,
    "reruns": """
        def run(count):
            with torchguard.seeded(1):
                g = torch.Generator().manual_seed(1)
                return epochs(DataLoader(data, shuffle=True, num_workers=1, generator=g), count)
        data = Data(from_numpy)
        assert len({tuple(run(1)) for _ in range(4)}) == 1
        data = Data(from_numpy)
        assert run(2) == run(2)
    """,
    "peeks": """
        loader = DataLoader(Data(from_numpy), num_workers=1, worker_init_fn=np.random.seed)
        next(iter(loader)), len(loader)
        epochs(loader, 1)
        next(iter(loader))
    """,
    "ranks that share a seed": """
        def work(rank):
            sampler = DistributedSampler(range(8), 2, rank)
            init = lambda _: np.random.seed(torch.initial_seed() % 2**32)
            epochs(DataLoader(Data(from_numpy), sampler=sampler, num_workers=1, worker_init_fn=init), 1)
            epochs(DataLoader(Data(held, random.Random(0))), 1)
        on_ranks(work)
    """,
    "waived": """
        data = Data(held, random.Random(0))
        epochs(DataLoader(data, num_workers=2), 1)  # torchguard: ignore[duplicate-stream]
        with torchguard.allow("duplicate-stream"):
            made_inside = DataLoader(data, num_workers=2)
        epochs(made_inside, 1)
        used_inside = DataLoader(data, num_workers=2)
        with torchguard.allow("duplicate-stream"):
            epochs(used_inside, 1)
    """,
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_programs(forked, name):
    forked(program(CORRECT[name])).check()


def test_the_configuration_holds(forked):
    main = program("epochs(DataLoader(Data(held, random.Random(0)), num_workers=2), 1)")
    forked(main, settings('ignore = ["duplicate-stream"]')).check()


def test_ranks_that_give_different_items_the_same_numbers(forked):
    outcome = forked(program("""
        def work(rank):
            torch.manual_seed(rank)
            share = dict(sampler=DistributedSampler(range(8), 2, rank, shuffle=False))
            epochs(DataLoader(Data(held, random.Random(0)), **share), 1)  # warned: duplicate-stream
            epochs(DataLoader(Data(held, random.Random(rank)), **share), 1)
            epochs(DataLoader(Data(from_numpy), num_workers=1, worker_init_fn=np.random.seed, **share), 1)  # warned: duplicate-stream
        on_ranks(work)
    """)).check()  # fmt: skip
    assert {finding.occurrence.ranks for finding in outcome.findings} == {(0, 1)}


def test_spawned_workers(fresh):
    fresh("""
        import torchguard.enforce
        import random
        from torch.utils.data import DataLoader

        class Data:
            def __init__(self): self.rng = random.Random()
            def __len__(self): return 2
            def __getitem__(self, i): return self.rng.random()

        if __name__ == "__main__":
            how = dict(num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
            loader = DataLoader(Data(), **how)  # warned: duplicate-stream
            list(loader)
    """).check()


def test_the_record_stops_growing(forked):
    outcome = forked(program("""
        for _ in range(16):
            epochs(DataLoader(Data(held, random.Random(0), size=2), 2, num_workers=1), 1)
    """)).check()  # fmt: skip
    assert len(outcome.events("epoch")) == len(outcome.events("stream")) == 12


def test_the_search_runs_none_of_the_datasets_code(forked):
    forked(program("""
        class Touchy:
            def trip(self, *_): os._exit(3)
            __getattribute__ = __iter__ = __len__ = __eq__ = __hash__ = __repr__ = trip
            __class__ = __dict__ = property(trip)
        class TouchyList(list):
            __iter__ = __len__ = __getitem__ = Touchy.trip
        data = Data(held, random.Random(0))
        data.extras = [Touchy(), TouchyList([1]), data, [[i] for i in range(100_000)]]
        epochs(DataLoader(data, num_workers=2), 1)  # warned: duplicate-stream
        random_split(data, [4, 4])
    """)).check()  # fmt: skip


def test_the_guard_changes_no_number_and_keeps_nothing(forked):
    main = program("""
        import copy, inspect
        data = Data(held, np.random.default_rng(0))
        loader = DataLoader(data, shuffle=True, num_workers=2)  # torchguard: ignore[missing-generator]
        print(epochs(loader), epochs(DataLoader(data)), random_split(data, [4, 4])[0].indices)
        sampler = DistributedSampler(range(4), 2, 0)
        plain = DataLoader(range(4), sampler=sampler)
        print(epochs(plain, 1), pickle.dumps((plain, sampler.set_epoch, DataLoader.__init__)))
        print(torch.rand(1), inspect.getfullargspec(DataLoader.__init__).args)
        gc.disable()
        gone = [weakref.ref(each) for each in (data, loader, sampler, plain)]
        del data, loader, sampler, plain
        assert not any(each() for each in gone)
    """)
    on, off = (forked(main, env={"RANK": "0", "TORCHGUARD_MODE": m}) for m in ("warn", "off"))
    assert (on.status, on.stdout) == (0, off.stdout), on.stderr
    assert on.events("stream")


def test_a_generator_reached_through_a_module(forked):
    main = """
        import torchguard.enforce
        from torch.utils.data import DataLoader
        import aug

        class Angles:
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return aug.angle()

        list(DataLoader(Angles(), num_workers=2))  # warned: duplicate-stream
    """
    aug = "import random\ndice = random.Random()\ndef angle():\n    return dice.random()"
    forked(main, {"aug.py": aug}).check()
