"""Where downloads and compiled code are cached. What a run writes there stays.

Not all of ~/.cache: trainers keep checkpoints there, and a cache of prepared data would hand the
first run's results to the second.
"""

import getpass
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from string import Template

from torchguard.repro.protocol.file_changes import is_within

_CACHES = """
    $HF_HUB_CACHE $HUGGINGFACE_HUB_CACHE $TRANSFORMERS_CACHE $HF_XET_CACHE
    $HF_HOME/hub $HF_HOME/xet $HF_HOME/datasets/downloads $HF_DATASETS_CACHE/downloads
    $TORCH_HOME/hub $TORCH_HOME/kernels $PYTORCH_KERNEL_CACHE_PATH
    $TORCH_EXTENSIONS_DIR $XDG_CACHE_HOME/torch_extensions
    $TORCHINDUCTOR_CACHE_DIR $TMPDIR/torchinductor_$USER
    $TRITON_CACHE_DIR $TRITON_HOME/.triton $CUDA_CACHE_PATH $HOME/.nv/ComputeCache
    $XDG_CACHE_HOME/miopen $NUMBA_CACHE_DIR $PYTHONPYCACHEPREFIX
    $PIP_CACHE_DIR $XDG_CACHE_HOME/pip $UV_CACHE_DIR $XDG_CACHE_HOME/uv
    $XDG_CACHE_HOME/kagglehub $XDG_CACHE_HOME/clip $XDG_CACHE_HOME/whisper
    $XDG_CACHE_HOME/matplotlib $TIKTOKEN_CACHE_DIR $TMPDIR/data-gym-cache
"""


def caches() -> Iterator[str]:
    places = {name: value for name, value in os.environ.items() if value}
    places.update(HOME=os.path.expanduser("~"), TMPDIR=tempfile.gettempdir())
    with suppress(KeyError, OSError):
        places["USER"] = getpass.getuser()
    cache = places.setdefault("XDG_CACHE_HOME", os.path.join(places["HOME"], ".cache"))
    places.setdefault("HF_HOME", os.path.join(cache, "huggingface"))
    places.setdefault("TORCH_HOME", os.path.join(cache, "torch"))
    places.setdefault("TRITON_HOME", places["HOME"])
    for pattern in _CACHES.split():
        with suppress(KeyError):
            folder = os.path.realpath(os.path.expanduser(Template(pattern).substitute(places)))
            # One that is set to "." or to the home folder holds the user's work too.
            if not any(is_within(work, folder) for work in (os.getcwd(), places["HOME"])):
                yield folder
