"""How the guard follows into child processes, and `spawn-resets-flags`."""

from tests.support.programs import enforced, library

RUN = ("torchguard", "run", "--", "python", "main.py")


def test_another_program_keeps_its_rights_and_switches_and_joins_the_run_from_any_folder(forked):
    main = enforced("""
        import os, sys
        torchguard.set_flags(cudnn_deterministic=True)
        os.chdir("sub")
        assert os.system(f"{sys.executable} child.py")
    """)
    files = {
        "sub/child.py": library(
            "assert not cudnn.deterministic\ncudnn.benchmark = True\nimport lib"
        ),
        "sub/lib.py": library("cudnn.enabled = False  # blocked: import-side-effect"),
    }
    outcome = forked(main, files, {"TORCHGUARD_DIR": ".torchguard"}).check()
    assert len(outcome.events("start")) == 2
    assert len({start["run"] for start in outcome.events("start")}) == 1
    assert [crash["error"] for crash in outcome.events("crash")] == ["Violation"]


def test_a_spawned_child_stays_enforced_and_the_error_names_who_asked(fresh):
    main = library("""
        import multiprocessing

        def work():
            cudnn.benchmark = True  # blocked: unscoped-flag

        if __name__ == "__main__":
            import theirs
            child = multiprocessing.get_context("spawn").Process(target=work)
            child.start()
            child.join()
    """)
    outcome = fresh(main, {"theirs.py": "import os\nfrom torchguard import enforce"}).check()
    assert "since theirs.py:2 imports torchguard.enforce" in outcome.stderr


def test_a_forked_worker_counts_exactly_and_its_violation_reaches_the_parent(forked):
    main = enforced("""
        import multiprocessing
        from torch.utils.data import DataLoader

        def meddle(_=None):
            cudnn.benchmark = True  # blocked: unscoped-flag

        def repeat():
            for _ in range(100):
                with suppress(Violation):
                    meddle()

        context = multiprocessing.get_context("fork")
        child = context.Process(target=repeat)
        child.start()
        child.join()
        loader = DataLoader([0], num_workers=1, collate_fn=meddle, multiprocessing_context=context)
        with context.Pool(1) as pool:
            for work in (lambda: pool.apply(meddle), lambda: list(loader)):
                try:
                    work()
                except Violation as error:
                    print(error.rule, "main.py:10" in str(error))
    """)
    outcome = forked(main).check()
    assert outcome.stdout == "unscoped-flag True\n" * 2
    assert outcome.findings[0].occurrence.count == 102


def test_a_fork_that_is_the_first_to_import_torch_ends_in_good_order(fresh):
    main = """
        import multiprocessing
        multiprocessing.get_context("fork").Process(target=__import__, args=["torch"]).start()
    """
    assert len(fresh(main, command=RUN).check().events("end")) == 1


def test_spawn_resets_flags(fresh):
    main = library("""
        import multiprocessing, torchguard
        from torch.utils.data import DataLoader
        cudnn.enabled = False

        def compute(_=None):
            return torch.ones(2).sum().item()

        def prepare():
            cudnn.deterministic = True
            compute()

        def plain(path=""):
            return len(path)

        if __name__ == "__main__":
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["torch"])
            Process = context.Process
            Process(target=compute).start()
            cudnn.deterministic = True
            Process(target=compute).start()  # warned: spawn-resets-flags
            Process(target=prepare).start()
            Process(target=plain).start()
            Process(target=compute).run()
            multiprocessing.get_context("fork").Process(target=compute).start()
            with torchguard.allow("spawn-resets-flags"):
                Process(target=compute).start()
            with context.Pool(1) as pool:  # warned: spawn-resets-flags
                pool.map(compute, [0])
            with context.Pool(1) as pool:
                pool.map(plain, ["a"])
            with context.Pool(1, initializer=prepare) as pool:
                pool.map(compute, [0])
            with context.Manager() as manager:
                manager.list([1])
            loader = DataLoader([0.5], num_workers=1, multiprocessing_context=context)
            list(loader)
            cudnn.deterministic = False
            Process(target=compute).start()
            torch.set_default_dtype(torch.float64)
            list(loader)  # warned: spawn-resets-flags
            torchguard.set_flags(default_dtype=torch.float64)
            Process(target=compute).start()
    """)
    outcome = fresh(main, command=RUN).check(status=1)
    first = min(outcome.findings, key=lambda finding: finding.line)
    assert "cudnn.deterministic: its parent has True, and it runs with False" in first.message
    assert "torchguard.set_flags(cudnn_deterministic=True)" in first.fix
    assert [place.line for place in first.related] == [first.line - 1]


def test_a_fork_does_not_answer_for_its_parents_open_scopes(forked):
    main = enforced("""
        import multiprocessing

        def work():
            child = multiprocessing.get_context("fork").Process(target=int)
            child.start()
            child.join()

        cudnn.benchmark = True
        try:
            work()
        finally:
            cudnn.benchmark = False
        with cudnn.flags(enabled=True, deterministic=True), torchguard.flags(cudnn_enabled=False):
            work()
    """)
    forked(main).check()


def test_a_fork_server_has_the_programs_settings_while_it_imports(fresh):
    """From Python 3.14 on it is the default, and imports the main module before any child does."""
    main = """
        import multiprocessing, os, sys, tuning

        if __name__ == "__main__":
            os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # Older servers are not told it.
            multiprocessing.set_forkserver_preload(["__main__", "tuning"])
            child = multiprocessing.get_context("forkserver").Process(target=tuning.work)
            child.start()
            child.join()
    """
    tuning = library("""
        cudnn.benchmark = True

        def work():
            cudnn.enabled = False  # warned: unscoped-flag
    """)
    files = {
        "job/train.py": main,
        "job/tuning.py": tuning,
        "job/pyproject.toml": '[tool.torchguard]\nignore = ["import-side-effect"]',
    }
    outcome = fresh("", files, command=(*RUN[:-1], "job/train.py")).check(status=1)
    assert (len(outcome.events("start")), len(outcome.events("state"))) == (3, 2)
