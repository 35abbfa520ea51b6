"""Seeds that are set again on purpose."""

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
