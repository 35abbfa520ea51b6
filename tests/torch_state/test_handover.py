"""The API's choices reach children of multiprocessing, with the guard or without."""

import pytest

from tests.support.programs import library, settings

PROBE = library("""
    import torchguard

    def state(_=None):
        reduces = torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction
        named = torchguard.generator("a").initial_seed()
        dtype = torch.get_default_dtype()
        return str([cudnn.benchmark, cudnn.deterministic, dtype, reduces, named])

    def compare(expected):
        assert state() == expected, state()
        assert torch.initial_seed() != 7
""")

# The main module imports no torch in a child, unless the environment tells it to.
FOLLOWING = """
    import multiprocessing, os, sys
    GUARD
    import torchguard

    if "EAGER" in os.environ:
        torchguard.set_flags(cudnn_benchmark=False)
        torchguard.seed(1)

    def run(method, work, *args):
        child = multiprocessing.get_context(method).Process(target=work, args=args)
        child.start()
        child.join()
        assert child.exitcode == 0, (method, work)

    def compare(expected):
        import probe
        probe.compare(expected)

    def relay(expected):
        run("spawn", compare, expected)
        assert "torch" not in sys.modules

    def choose_and_fork(expected):
        compare(expected)
        import probe
        torchguard.set_flags(cudnn_benchmark=False)
        run("fork", compare, probe.state())

    if __name__ == "__main__":
        import probe, torch
        torchguard.set_flags(cudnn_benchmark=True)
        torchguard.set_flags(cuda_matmul_allow_fp16_reduced_precision_reduction=False)
        torchguard.seed(7)
        with torchguard.flags(cudnn_deterministic=True):
            pass
        with torchguard.flags(default_dtype=torch.float64):
            expected = probe.state()
            run("spawn", relay, expected)
            if FORKSERVER:
                os.environ["EAGER"] = "1"
                context = multiprocessing.get_context("forkserver")
                context.set_forkserver_preload(["torch"])
                run("forkserver", choose_and_fork, expected)
                with context.Pool(1) as pool:
                    assert pool.apply(probe.state) == expected
                options = {"collate_fn": probe.state, "multiprocessing_context": context}
                loader = torch.utils.data.DataLoader([0], num_workers=1, **options)
                assert list(loader) == [expected]
"""


@pytest.mark.parametrize("mode", [None, "block", "off"])
def test_switches_and_seed_follow(forked, mode):
    main = FOLLOWING.replace("GUARD", "import torchguard.enforce" if mode else "")
    main = main.replace("FORKSERVER", str(mode != "off"))
    files = {"probe.py": PROBE, **settings("flags = { cudnn_benchmark = false }")}
    outcome = forked(main, files, {"TORCHGUARD_MODE": mode} if mode else {})
    outcome.check() if mode == "block" else outcome.check_unguarded()
    assert "torchguard:" not in outcome.stderr
    assert (outcome.root / ".torchguard").exists() == (mode == "block")


def test_the_advice_of_spawn_resets_flags_cures_an_unguarded_run(forked):
    main = library("""
        import torchguard

        def work(rank):
            print(cudnn.deterministic, torch.ones(1).item())

        if __name__ == "__main__":
            torch.multiprocessing.set_forkserver_preload(["torch"])
            cudnn.deterministic = True
            torch.multiprocessing.start_processes(work, start_method="forkserver")
            torchguard.set_flags(cudnn_deterministic=True)
            torch.multiprocessing.start_processes(work, start_method="forkserver")
    """)
    assert forked(main).check_unguarded().stdout == "False 1.0\nTrue 1.0\n"
