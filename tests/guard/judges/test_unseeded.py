"""unseeded-generator."""

import textwrap
from importlib.metadata import version

import pytest

from tests.support.programs import INSTALLED, WARN, enforced

PRELUDE = """
import copy, pickle, random, tempfile, time
import numpy as np
from torch.utils.data import DataLoader, Dataset
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.01)
def learn(number):
    (weight * float(number)).sum().backward()
    optimizer.step()
"""
LIBRARY = {
    "site-packages/spaces.py": """
        import random
        import numpy as np
        class Space:
            rng = None
            def seed(self, seed=None):
                self.rng = np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed)))
            def sample(self):
                if self.rng is None:
                    self.seed()
                return self.rng.random()
        def progress(items):
            return Bar(items)
        class Bar:
            def __init__(self, items): self.items, self.dice = items, random.Random()
            def __iter__(self):
                for item in self.items:
                    self.dice.random(), random.random(), np.random.rand()
                    yield item
    """
}


def program(body):
    return enforced(INSTALLED + PRELUDE + textwrap.dedent(body))


def test_generators_made_from_entropy(forked):
    main = """
        import spaces
        torch.manual_seed(0)
        new = np.random.default_rng()  # warned: unseeded-generator
        legacy = np.random.RandomState()  # warned: unseeded-generator
        dice = random.Random()  # warned: unseeded-generator
        root = np.random.SeedSequence()  # warned: unseeded-generator
        child = np.random.default_rng(root.spawn(1)[0])
        own = torch.Generator()
        own.seed()  # warned: unseeded-generator
        space = spaces.Space()
        def make_order(seed=None):
            rng = np.random.default_rng(seed)  # warned: unseeded-generator
            order = [1, 2, 3]
            rng.shuffle(order)
            return order
        explorer = random.Random()  # warned: unseeded-generator
        accepted = random.Random()  # torchguard: ignore[unseeded-generator]
        for item in make_order():
            action = 0
            if explorer.random() < 0.5:
                action = 1
            learn(item + action + new.random() + legacy.rand() + dice.random() + child.random()
                  + torch.rand(1, generator=own) + accepted.random()
                  + space.sample())  # warned: unseeded-generator
    """
    forked(program(main), LIBRARY).check()


def test_generators_that_are_seeded_or_that_training_does_not_draw_from(forked):
    main = """
        import spaces
        torch.manual_seed(0)
        class Noise:
            def __init__(self, seed=None): self.rng = np.random.default_rng(seed)
            def draw(self): return self.rng.random()
        class Log:
            def __init__(self): self.rng = random.Random()
            def note(self, value):
                if self.rng.random() < 0.5:
                    print(value)
        noise, ids, log = Noise(0), Noise(), Log()
        later, legacy, restored = random.Random(), np.random.RandomState(), np.random.default_rng()
        later.seed(1), legacy.seed(1)
        restored.bit_generator.state = np.random.default_rng(1).bit_generator.state
        fixed = np.random.RandomState(0)
        twin, dice = copy.deepcopy(fixed), pickle.loads(pickle.dumps(later))
        space = spaces.Space()
        value = space.sample()
        space.seed(0)
        retries, validation = random.Random(), np.random.default_rng()
        for step in spaces.progress(range(3)):
            value = validation.random()
            log.note(value)
            value = noise.draw() + later.random() + legacy.rand() + restored.random()
            name = f"{ids.draw()}-{random.random()}-{np.random.rand()}"
            time.sleep(retries.random() / 1e6)
            with tempfile.TemporaryFile(prefix=name):
                learn(value + step + fixed.rand() + twin.rand() + dice.random() + space.sample())
    """
    forked(program(main), LIBRARY).check()


PACKINGS = [
    ("return a, b", "x, pause = fetch()"),
    ("return [a, b]", "both = fetch(); x, pause = both[0], both[-1]"),
    ("return {'x': a, 'wait': b}", "both = fetch(); x, pause = both['x'], both['wait']"),
    ("return Pair(a, wait=b)", "both = fetch(); x, pause = both.x, both.wait"),
    ("return Pair(a, b)", "x, pause = fetch()"),
    ("yield 0, (a, b)", "_, (_, (x, pause)) = next(enumerate(fetch()))"),
    ("return zip([a], [b])", "x, pause = next(fetch())"),
]


def test_a_draw_that_only_travels_beside_the_batch(forked):
    main = """
torch.manual_seed(0)
from typing import NamedTuple
class Pair(NamedTuple):
    x: float
    wait: float
"""
    for number, (packing, unpacking) in enumerate(PACKINGS):
        main += f"""
def train{number}():
    noise = random.Random()  # warned: unseeded-generator
    pauses = random.Random()
    def fetch():
        a, b = noise.random(), pauses.random()
        {packing}
    {unpacking}
    time.sleep(pause / 1e6)
    (weight * x).sum().backward()
    optimizer.step()
train{number}()
"""
    forked(program(main)).check()


def test_a_trainer_is_known_by_its_class_and_not_by_its_variable(forked):
    main = """
        from fitting import Probe, Trainer
        torch.manual_seed(0)
        noise = random.Random()  # warned: unseeded-generator
        other = random.Random()
        engine, trainer = Trainer(), Probe()
        trainer.fit(other.random())
        engine.fit(noise.random())
        learn(1)
    """
    fitting = "class Probe:\n    def fit(self, data): pass\nclass Trainer(Probe): pass"
    forked(program(main), {"site-packages/fitting.py": fitting}).check()


@pytest.mark.parametrize(
    ("seeds", "unseeded"),
    [
        ("torch.manual_seed(0)", "rn"),
        ("np.random.seed(0)", "rt"),
        ("random.seed(0)", "nt"),
        ("torchguard.seed(0)", ""),
        ("dice = random.Random()", ""),
    ],
)
def test_global_generators(forked, seeds, unseeded):
    mark = {key: "# warned: unseeded-generator" * (key in unseeded) for key in "rnt"}
    main = f"""
        {seeds}
        for step in range(2):
            a = random.random()  {mark["r"]}
            b = np.random.rand()  {mark["n"]}
            c = torch.rand(1)  {mark["t"]}
            learn(a + b + c)
    """
    forked(program(main)).check()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_that_is_trained_on_and_one_that_is_not(forked, workers):
    main = f"""
        torch.manual_seed(0)
        class Train(Dataset):
            def __len__(self): return 2
            def __getitem__(self, index):
                return np.random.default_rng().random()  # warned: unseeded-generator
        class Validation(Dataset):
            def __len__(self): return 2
            def __getitem__(self, index): return np.random.default_rng().random()
        for batch in DataLoader(Validation(), num_workers={workers}):
            print(batch)
        for batch in DataLoader(Train(), num_workers={workers}):
            learn(batch)
    """
    forked(program(main)).check()


def test_a_spawned_child_inherits_no_seed(forked):
    main = """
        def work():
            learn(torch.rand(1))  # warned: unseeded-generator
        if __name__ == "__main__":
            torch.manual_seed(0)
            child = torch.multiprocessing.get_context("spawn").Process(target=work)
            child.start(), child.join()
    """
    assert "a spawned child inherits no seed" in forked(program(main), {}, WARN).check().stderr


@pytest.mark.parametrize(
    "work", ["for _ in range(16): learn(1)", "for _ in range(1024): random.Random()"]
)
def test_the_hooks_go_away(forked, work):
    main = f"""
        def hooks():
            both = random.Random.seed, np.random.bit_generator.randbits
            return sum("torchguard" in hook.__code__.co_filename for hook in both)
        assert hooks() == 2
        {work}
        assert hooks() == 0
    """
    forked(program(main)).check()


@pytest.mark.skipif(version("numpy").startswith("1."), reason="numpy 1 imports them itself")
def test_the_guard_does_not_import_numpys_generators(forked):
    forked(enforced('import sys; assert "numpy.random" not in sys.modules')).check()


def test_a_generator_is_seen_with_the_garbage_collector_off(forked):
    body = """
        import gc
        gc.disable()
        rows = [[] for _ in range(100_000)]
        torchguard.seed(0)
        dice = np.random.default_rng()  # warned: unseeded-generator
        for _ in range(3):
            learn(dice.random())
    """
    forked(enforced(PRELUDE + textwrap.dedent(body))).check()
