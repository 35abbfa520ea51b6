"""`torchguard.state()`, and the same in the report."""

import json

from tests.support.installed_torch import HAS_FP32_PRECISION, HAS_SPLIT_K, needs
from tests.support.programs import INSTALLED, enforced, library, settings
from torchguard.records.runs import latest_run
from torchguard.report.formats import render
from torchguard.report.merging import read_runs


def report_of(outcome):
    return read_runs([latest_run(str(outcome.root / ".torchguard"))])


def origins(state):
    return {name: (s["value"], s["right"], s["line"]) for name, s in state["switches"].items()}


def test_state_says_who_set_what_and_the_report_agrees(forked):
    main = INSTALLED + enforced("""
        import json, speedy
        torchguard.seed(7)
        torchguard.set_flags(cudnn_deterministic=True, math_sdp=True)
        with torchguard.flags(cudnn_deterministic=False, default_dtype="float64"):
            with torchguard.flags(cudnn_deterministic=True), torchguard.seeded(1):
                pass
        print(json.dumps(torchguard.state()))
        assert not torch.cuda.is_initialized()
    """)
    speedy = library("torch.backends.cuda.matmul.allow_tf32 = True  # warned: import-side-effect")
    files = {"site-packages/speedy.py": speedy, **settings("flags = { mkldnn_enabled = false }")}
    outcome = forked(main, files).check()
    state = json.loads(outcome.stdout)
    assert origins(state) == {
        "cudnn_deterministic": (True, "api", 9),
        "math_sdp": (True, "api", 9),
        "mkldnn_enabled": (False, "config", 0),
        "cuda_matmul_allow_tf32": (True, "installed", 3),
        **({"cuda_matmul_fp32_precision": ("tf32", "installed", 3)} if HAS_FP32_PRECISION else {}),
        "float32_matmul_precision": ("high", "installed", 3),
    }
    assert [(s["seed"], s["devices"], s["line"]) for s in state["seeds"]] == [(7, "all", 8)]

    report = report_of(outcome)
    [reported] = json.loads(render(report, "json"))["run"]["states"]
    assert {key: reported[key] for key in state} == state
    text = render(report, "text")
    assert 'float32_matmul_precision = "high" (default "highest"), set by installed code' in text
    assert "for a while: default_dtype = torch.float64" in text
    [timeline] = report.run.timelines
    steps = [(s.new, s.right) for s in timeline.changes if s.subject == "default_dtype"]
    assert steps == [("float64", "scope"), ("float32", "undo")]


@needs(HAS_SPLIT_K, "switch for split-K")
def test_without_the_guard_only_the_api_has_an_origin(forked):
    outcome = forked("""
        import json, torch, torchguard
        torch.backends.cudnn.benchmark = True
        torchguard.set_flags(cuda_matmul_allow_fp16_reduced_precision_reduction=(False, False))
        state = torchguard.state()
        assert json.loads(json.dumps(state)) == state
        print(json.dumps(state))
    """)
    assert origins(json.loads(outcome.check_unguarded().stdout)) == {
        "cudnn_benchmark": (True, "unknown", 0),
        "cuda_matmul_allow_fp16_reduced_precision_reduction": ([False, False], "api", 3),
    }


def test_a_clean_run_says_what_was_guarded_and_that_it_was_not_seeded(forked):
    text = render(report_of(forked(enforced("")).check()), "text")
    for words in (
        "flags guarded",
        "not seeded",
        "every flag at torch's default",
        "No findings",
    ):
        assert words in text


def test_the_state_of_a_killed_process_is_pieced_together(forked):
    main = enforced("""
        import os
        torchguard.set_flags(cudnn_benchmark=True)
        with torchguard.flags(cudnn_benchmark=False, cudnn_enabled=False):
            pass
        os.kill(os.getpid(), 9)
    """)
    [state] = report_of(forked(main)).run.states
    assert not state.is_exact
    assert [(s.subject, s.value, s.place.line) for s in state.switches] == [
        ("cudnn_benchmark", True, 7)
    ]


def test_processes_that_differ_only_in_their_seeds_share_a_state(forked):
    main = enforced("""
        import multiprocessing

        def work(number):
            torchguard.seed(number)
            torchguard.set_flags(cudnn_benchmark=number == 2)

        for number in range(3):
            child = multiprocessing.get_context("fork").Process(target=work, args=(number,))
            child.start()
            child.join()
    """)
    states = report_of(forked(main).check()).run.states
    assert [(state.processes, state.seeds_differ) for state in states] == [(2, True), (1, False)]


def test_threads_versions_and_the_environment_are_told_and_nothing_else_of_it(fresh):
    main = """
        import json, numpy, torch, torchguard
        unguarded = torchguard.state()
        import torchguard.enforce
        torch.set_num_interop_threads(3)
        with torchguard.flags(cuda_matmul_allow_tf32=False):
            pass
        state = torchguard.state()
        assert state["switches"] == unguarded["switches"]
        assert state["versions"]["numpy"] == numpy.__version__
        print(json.dumps(state))
    """
    override = "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
    told = {override: "1", "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    told["TORCHINDUCTOR_MAX_AUTOTUNE"] = "<b>"
    others = ("HF_TOKEN", "TORCH_HOME", "TORCHINDUCTOR_REDIS_URL", "TORCHINDUCTOR_CACHE_DIR")
    outcome = fresh(main, env=told | dict.fromkeys(others, "not-for-the-record")).check()
    state = json.loads(outcome.stdout)
    assert state["threads"] == {"intra_op": 1, "inter_op": 3}
    assert told.items() <= state["environment"].items()
    assert "not-for-the-record" not in json.dumps(outcome.events("state"))
    switches = state["switches"].values()
    assert {(s["right"], s["variable"]) for s in switches} == {("environment", override)}
    assert len(switches) == 3 or not HAS_FP32_PRECISION

    report = report_of(outcome)
    [reported] = json.loads(render(report, "json"))["run"]["states"]
    assert {key: reported[key] for key in state} == state
    text, page = render(report, "text"), render(report, "html")
    assert f"set by the environment ({override})" in text
    for shown in (text, page):
        assert "threads: 1 intra-op, 3 inter-op" in shown and "OMP_NUM_THREADS=1" in shown
        assert "by the environment" in shown and "unknown origin" not in shown
    assert "AUTOTUNE='<b>'" in text and "AUTOTUNE=&#39;&lt;b&gt;&#39;" in page


def test_a_variable_does_not_answer_for_a_value_that_the_program_set(forked):
    main = enforced("""
        import json
        torchguard.set_flags(cuda_matmul_allow_tf32=True)
        print(json.dumps(torchguard.state()))
    """)
    state = json.loads(forked(main, env={"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}).check().stdout)
    assert {(s["right"], s.get("variable")) for s in state["switches"].values()} == {("api", None)}


def test_a_mismatched_cudnn_does_not_cost_the_state(forked):
    main = enforced("""
        from unittest import mock
        mock.patch("torchguard.torch_state.state.cuda_has_started", lambda: True).start()
        mock.patch("torch.backends.cudnn.version", side_effect=RuntimeError("mismatch")).start()
    """)
    [state] = forked(main).check().events("state")
    assert state["versions"]["cudnn"] == "incompatible"
