"""Modules of a given size, in the shapes that make a careless analysis slow."""

HEAD = "import torch, torchguard\nfrom torch.backends import cudnn\n"
WRITE = "cudnn.benchmark = True"


def _each(size: int, text: str) -> str:
    return "".join(text.format(i=i, next=i + 1) for i in range(size))


def methods(size: int) -> str:
    method = f"    def step{{i}}(self):\n        torch.manual_seed(0)\n        {WRITE}\n"
    return f"{HEAD}class Model:\n{_each(size, method)}"


def layers(size: int) -> str:
    """Each helper calls the next twelve times, and the first runs in a scope."""
    helper = "def f{i}():\n" + "    f{next}()\n" * 12
    return (
        f"{HEAD}{_each(size, helper)}def f{size}():\n"
        f"    {WRITE}\n    cudnn.enabled = False\n    torch.cuda.manual_seed(0)\n"
        "def run():\n"
        '    with torchguard.flags(cudnn_benchmark=False), torchguard.allow("unscoped-flag"):\n'
        "        f0()\n"
    )


def long_function(size: int) -> str:
    block = (
        f"    old = cudnn.enabled\n    with scope{{i}}():\n        {WRITE}\n"
        "    try:\n        cudnn.enabled = False\n    finally:\n        cudnn.enabled = old\n"
        "    cudnn.deterministic = True\n"
    )
    return f"{HEAD}def run():\n{_each(size, block)}"


def shared_attribute(size: int) -> str:
    method = (
        "    def step{i}(self):\n        self.old = cudnn.benchmark\n"
        "        cudnn.benchmark = self.old\n        torch.cuda.manual_seed(0)\n"
    )
    return f"{HEAD}class Model:\n{_each(size, method)}"


def callers_of_a_chain(size: int) -> str:
    pair = "def user{i}():\n    f0()\ndef f{i}():\n    f{next}()\n"
    last = f'def f{size}():\n    cudnn.conv.fp32_precision = "ieee"\n    cudnn.allow_tf32 = True\n'
    return f"{HEAD}{_each(size, pair)}{last}"


def tests_and_fixtures(size: int) -> str:
    pair = (
        f"@pytest.fixture\ndef data{{i}}():\n    yield\ndef test_{{i}}(data{{i}}):\n    {WRITE}\n"
    )
    return f"{HEAD}import pytest\n{_each(size, pair)}"


def chained_calls(size: int) -> str:
    return f"{HEAD}{WRITE}\ntorch{'()' * size}\n"


SHAPES = (
    methods,
    layers,
    long_function,
    shared_attribute,
    callers_of_a_chain,
    tests_and_fixtures,
    chained_calls,
)
