"""Where a seed comes from, and which functions are seeding helpers."""

import pytest

from tests.support.programs import enforced, library


def test_a_drawn_or_restored_seed_is_no_reseed(forked):
    lib = library("""
        import random

        class Pairs:
            def in_a_loop(self):
                seed = random.getrandbits(32)
                for _ in ("image", "mask"):
                    torch.manual_seed(seed)
                    torch.rand(1)

            def through_a_method(self):
                seed = random.randint(0, 2**31)
                self.transform(seed)
                self.transform(seed)

            def transform(self, seed):
                torch.manual_seed(seed)
                torch.rand(1)

            def resume(self, saved):
                self.seed = saved["seed"]
                torch.manual_seed(self.seed)

            def preview(self):
                self.seed = 0
                torch.manual_seed(self.seed)  # blocked: global-reseed
    """)
    main = enforced("""
        from lib import Pairs

        torchguard.seed(7)
        Pairs().in_a_loop()
        Pairs().through_a_method()
        Pairs().resume({"seed": 3})
        with suppress(Violation):
            Pairs().preview()
    """)
    forked(main, {"lib.py": lib}).check()


@pytest.mark.parametrize("name", ["seed", "random_state", "STEP"])
def test_a_constant_is_blocked_and_a_changing_seed_passes_by_any_name(forked, name):
    lib = library(f"""
        # Neither default_generator nor set_state is used here.
        {name} = 5
        {name}_ = 0

        def from_a_global():
            torch.manual_seed({name} + 1)  # blocked: global-reseed

        class OnTheClass:
            {name} = 5
            default_generator = None

            def start(self):
                torch.manual_seed(self.{name})  # blocked: global-reseed

            def load(self, state):
                self.default_generator.set_state(state)

        class Changing:
            def __init__(self):
                self.{name}__ = 0

            def advance(self):
                global {name}_
                {name}_ += 100
                self.{name}__ += 1

            def start(self, {name}):
                torch.manual_seed({name})
                torch.manual_seed(self.{name}__)
                torch.manual_seed(globals()["{name}_"])

        def from_a_counter():
            torch.manual_seed({name}_)

        def repeats():
            torch.manual_seed(settings.{name})  # blocked: global-reseed
    """)
    main = enforced(f"""
        import lib, types

        torchguard.seed(7)
        for mistake in lib.from_a_global, lib.OnTheClass().start:
            with suppress(Violation):
                mistake()
        changing = lib.Changing()
        for number in range(2):
            changing.advance()
            changing.start(50 + number)
            lib.from_a_counter()
            torch.rand(1)
        lib.settings = types.SimpleNamespace({name}=9)
        lib.repeats()
        torch.rand(1)
        with suppress(Violation):
            lib.repeats()
    """)
    forked(main, {"lib.py": lib}).check()


def test_a_helper_is_known_by_what_it_calls(forked):
    lib = library("""
        def begin(number):
            from torch import manual_seed as go

            go(number + 1)

        def prepare(options):
            cudnn.deterministic = True
            value = options["value"]
            begin(value)

        def seed_everything(seed):
            cudnn.benchmark = True  # blocked: unscoped-flag
            torch.Generator().manual_seed(seed)
    """)
    main = enforced("""
        import lib

        lib.prepare({"value": 1})
        with suppress(Violation):
            lib.seed_everything(1)
    """)
    forked(main, {"lib.py": lib}).check()
