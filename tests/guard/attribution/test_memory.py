"""The guard keeps none of the program's objects alive, and copies none into a worker."""

import sys

import pytest

from tests.support.programs import WARN, enforced, library


def test_objects_die_when_they_would_without_the_guard(forked):
    job = library("""
        model = torch.nn.Linear(1, 1)
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(2)))
        list(loader)
        torch.manual_seed(number)
        cudnn.benchmark = not cudnn.benchmark
    """)
    main = enforced("""
        import gc, runpy, threading, weakref

        class Worker(threading.Thread):
            def run(self):
                cudnn.enabled = False

        def train():
            model = torch.nn.Linear(1, 1)
            seen = weakref.ref(model)
            try:
                cudnn.allow_tf32 = False
            finally:
                model.train()
            del model
            assert seen() is None

        gc.disable()
        train()
        worker = Worker()
        worker.start()
        worker.join()
        seen = [weakref.ref(worker)]
        for number in range(3):
            job = runpy.run_path("job.py", {"number": number})
            seen += map(weakref.ref, (job["model"], job["loader"], job["loader"].dataset))
        del job, worker
        gc.collect()
        assert not any(alive() for alive in seen)
    """)
    outcome = forked(main, {"job.py": job}, WARN)
    assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
    assert len(outcome.findings) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_write_in_a_forked_worker_does_not_copy_the_parents_objects(forked):
    main = enforced("""
        import gc, multiprocessing, re

        def own_megabytes():
            with open("/proc/self/smaps_rollup") as file:
                return int(re.search(r"Private_Dirty: +(\\d+)", file.read())[1]) / 1024

        def work(records):
            before = own_megabytes()
            with suppress(Violation):
                cudnn.benchmark = True  # blocked: unscoped-flag
            assert (copied := own_megabytes() - before) < 20, copied

        records = [{"id": [index]} for index in range(300_000)]  # 80 MB
        gc.collect()  # Or else one may be due in the worker, and touch them all.
        worker = multiprocessing.get_context("fork").Process(target=work, args=[records])
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """)
    forked(main).check()
