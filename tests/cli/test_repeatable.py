"""`torchguard run --seed N --deterministic`."""

import json
import random

import pytest

# Without torch, so that the many interpreters start quickly.
FAMILY = """
    import multiprocessing, os, random, subprocess, sys

    def draw(queue):
        import numpy
        queue.put([random.random(), numpy.random.rand(), hash("text")])

    if __name__ == "__main__":
        print(random.random())
        for method in ("spawn", "spawn", "forkserver", "forkserver", "fork", "fork"):
            context = multiprocessing.get_context(method)
            child = context.Process(target=draw, args=[queue := context.SimpleQueue()])
            child.start()
            print(*queue.get())
            child.join()
        rank = [sys.executable, "-c", "import random; print(random.random())"]
        subprocess.run(rank, env={**os.environ, "RANK": "3", "WORLD_SIZE": "4"})
"""
TRAINING = """
    import json, os, random
    random.seed(5)
    import numpy, torch

    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters())
    for batch in torch.utils.data.DataLoader(torch.rand(4, 2), shuffle=True):
        net(batch * numpy.random.rand()).sum().backward()
        optimizer.step()
    cudnn = torch.backends.cudnn
    print(json.dumps([
        torch.initial_seed(), random.random() == random.Random(5).random(),
        torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.benchmark,
        os.environ["CUBLAS_WORKSPACE_CONFIG"],
    ]))
"""


def test_every_process_repeats_and_draws_other_numbers_than_its_siblings(project):
    project.write({"main.py": FAMILY})
    command = ["torchguard", "run", "--seed", "7", "--", "python", "main.py"]
    first, second = (project.run(*command, env={"PYTHONUNBUFFERED": "1"}).stdout for _ in "ab")
    assert first == second
    draws = [float(line.split()[0]) for line in first.splitlines()]
    assert len(set(draws)) == 8
    assert (draws[0], draws[-1]) == (random.Random(7).random(), random.Random(10).random())


def test_torch_is_seeded_and_deterministic_and_the_programs_own_seed_wins(project):
    project.write({"main.py": TRAINING})
    done = project.run(
        *["torchguard", "run", "--seed", "7", "--deterministic", "--", "python", "main.py"]
    )
    assert done.returncode == 0, done.stderr  # No rule takes the program for unseeded.
    assert json.loads(done.stdout) == [7, True, True, True, False, ":4096:8"]


@pytest.mark.parametrize("seed", ["-1", "1.5", str(2**32)])
def test_a_bad_seed_is_refused(project, seed):
    done = project.run("torchguard", "run", f"--seed={seed}", "--", "true")
    assert done.returncode == 2 and "from 0 to 2**32 - 1" in done.stderr
