"""Pieces of the small programs that the guard is tried on."""

import textwrap

PRELUDE = """\
import torchguard.enforce
import torch
from torch.backends import cudnn
from contextlib import suppress
from torchguard import Violation
"""


def enforced(body):
    return PRELUDE + textwrap.dedent(body).lstrip("\n")


def library(body):
    return "import torch\nfrom torch.backends import cudnn\n" + textwrap.dedent(body).lstrip("\n")


def settings(text):
    return {"pyproject.toml": "[tool.torchguard]\n" + text}


WARN = {"TORCHGUARD_MODE": "warn"}
INSTALLED = "import sys; sys.path.append('site-packages')\n"
