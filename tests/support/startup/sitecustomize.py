"""Spares each Python that a test starts the collections which cost a fifth of `import torch`."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
