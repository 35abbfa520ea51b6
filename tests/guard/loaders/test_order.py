"""missing-generator, missing-set-epoch and rank-split."""

# ruff: noqa: E501

import pytest

from tests.guard.loaders.programs import program


def test_shuffling_while_nothing_is_seeded(forked):
    forked(program("""
        class Mine(DataLoader):
            def __init__(self, data): super().__init__(data, shuffle=True)
        own = torch.Generator().manual_seed(0)
        list(DataLoader(range(4)))
        list(DataLoader(range(4), shuffle=True, generator=own))
        random_split(range(4), [2, 2], own)
        late = DataLoader(range(4), shuffle=True)
        early = DataLoader(range(4), shuffle=True)  # warned: missing-generator
        mine = Mine(range(4))  # warned: missing-generator
        sampler = WeightedRandomSampler([1, 1], 2)  # warned: missing-generator
        subset = SubsetRandomSampler([1, 2])  # warned: missing-generator
        list(early), list(mine), list(DataLoader(range(4), sampler=sampler)), list(subset)
        random_split(range(4), [0.5, 0.5])  # warned: missing-generator
        random_split(range(4), [2, 2])  # torchguard: ignore[missing-generator]
        torch.manual_seed(0)
        list(late), random_split(range(4), [2, 2])
    """, seeded=False)).check()  # fmt: skip


def test_a_loader_that_a_library_makes_is_put_down_to_the_user(forked):
    library = """
        from torch.utils.data import DataLoader
        def fit(data): return list(DataLoader(data, shuffle=True))
        def rebuild(loader): return fit(loader.dataset)
    """
    main = """
        import sys; sys.path.append(os.path.abspath("site-packages"))
        import trainer
        trainer.fit(Data())  # warned: missing-generator
        loader = DataLoader(Data(), shuffle=True)  # warned: missing-generator
        trainer.rebuild(loader)
    """
    forked(program(main, seeded=False), {"site-packages/trainer.py": library}).check()


LOADERS = pytest.mark.parametrize(
    "options",
    [
        "batch_size=2",
        "batch_size=None, num_workers=1",
        "num_workers=1, persistent_workers=True, batch_size=2",
    ],
)


@LOADERS
def test_a_forgotten_set_epoch(forked, options):
    forked(program(f"""
        def load(sampler): return DataLoader(range(12), sampler=sampler, {options})
        looped = load(DistributedSampler(range(12), 2, 0))  # warned: missing-set-epoch
        constant = load(DistributedSampler(range(12), 2, 0))  # warned: missing-set-epoch
        cut_short = load(DistributedSampler(range(12), 2, 0))  # warned: missing-set-epoch
        bare = DistributedSampler(range(12), 2, 0)  # warned: missing-set-epoch
        for epoch in range(2):
            constant.sampler.set_epoch(0)
            list(looped), list(constant), list(zip(range(2), cut_short)), list(bare)
        twice = load(DistributedSampler(range(12), 2, 0))  # warned: missing-set-epoch
        assert str(list(twice)) == str(list(twice))
    """)).check()  # fmt: skip


@LOADERS
def test_passes_that_are_no_second_epoch(forked, options):
    forked(program(f"""
        def load(kind=DistributedSampler, **how):
            return DataLoader(range(8), sampler=kind(range(8), 2, 0, **how), {options})
        class Counting(DistributedSampler):
            def __iter__(self):
                self.epoch += 1
                return super().__iter__()
        train, ordered, validation, counting = load(), load(shuffle=False), load(), load(Counting)
        list(train), len(train)
        for epoch in range(2):
            train.sampler.set_epoch(epoch)
            next(iter(train))
            list(train), list(train), list(ordered), list(counting)
            with torch.no_grad():
                list(validation), list(train)
        once = load()
        for _ in range(2):
            next(iter(once))
        list(once)
        next(iter(once))
    """)).check()  # fmt: skip


def test_ranks_that_split_the_same_data_differently(forked):
    outcome = forked(program("""
        def work(rank):
            torch.manual_seed(rank)
            random_split(range(50), [40, 10])  # warned: rank-split
            random_split(TensorDataset(torch.arange(50), torch.ones(50, 3)), [0.8, 0.2])  # warned: rank-split
            random_split(Data(held, random.Random(), 50), [40, 10])  # warned: rank-split
        on_ranks(work)
    """)).check()  # fmt: skip
    assert {finding.occurrence.ranks for finding in outcome.findings} == {(0, 1)}


def test_splits_that_may_differ(forked):
    forked(program("""
        def work(rank):
            torch.manual_seed(rank)
            for seed in range(2 + rank):
                random_split(range(50), [40, 10], torch.Generator().manual_seed(seed))
            random_split(range(rank, 100, 2), [40, 10])
            random_split(TensorDataset(torch.randn(50, 3)), [40, 10])
            random_split(np.arange(50) + 50 * rank, [40, 10])
            random_split(Subset(range(100), list(range(rank, 100, 2))), [40, 10])
            random_split([f"{rank}/{i}.png" for i in range(50)], [40, 10])
            random_split(range(50), [50, 0])
            random_split(range(50), [40, 10])  # torchguard: ignore[rank-split]
            with torchguard.allow("rank-split"):
                random_split(range(50), [40, 10])
            if rank == 0:
                random_split(range(50), [40, 10])
        on_ranks(work)
        def restarted(rank):
            torch.manual_seed(rank)
            random_split(range(50), [40, 10])
        on_ranks(restarted, TORCHELASTIC_RESTART_COUNT="01")
    """)).check()  # fmt: skip


def test_ranks_that_split_before_they_join_their_group(forked):
    forked(program("""
        import torch.distributed as dist
        def work(rank):
            torch.manual_seed(rank)
            train, _ = random_split(range(50), [40, 10])  # warned: rank-split
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            list(DataLoader(train))
            dist.barrier()
            dist.destroy_process_group()
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """)).check()  # fmt: skip


def test_a_call_keeps_its_route_when_python_specialises_the_loop(forked):
    outcome = forked("""
        import sys
        from torchguard.guard.loaders.epoch_progress import route

        routes = set()
        class Probe:
            def __getitem__(self, index):
                routes.add(route(sys._getframe(1)))
            def __iter__(self):
                routes.add(route(sys._getframe(1)))
                yield
        def train(probe):
            for _ in range(200):
                probe[0], probe[1], list(probe)
                for _ in probe:
                    pass
        train(Probe())
        print(len(routes))
    """)
    assert outcome.stdout == "4\n", outcome.stderr
