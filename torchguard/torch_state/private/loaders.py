"""Private APIs of ``torch.utils.data``, numpy and multiprocessing, for watching DataLoaders."""

import multiprocessing
from types import FrameType
from typing import Any

import torch

_LOADERS = "torch.utils.data.dataloader"

START_WORKERS = f"{_LOADERS}._MultiProcessingDataLoaderIter.__init__"
RESTART_WORKERS = f"{_LOADERS}._MultiProcessingDataLoaderIter._reset"
STOP_WORKERS = f"{_LOADERS}._MultiProcessingDataLoaderIter._shutdown_workers"
START_IN_PROCESS = f"{_LOADERS}._SingleProcessDataLoaderIter.__init__"
CREATE_FETCHER = f"{_LOADERS}._DatasetKind.create_fetcher"
NEXT_INDEX, NEXT_DATA = "_next_index", "_next_data"
"""Methods of both iterators. Workers ask for indices ahead of the program."""
SPLIT_PERMUTATION = "torch.utils.data.dataset.randperm"
"""Only `random_split` calls it by this name, whatever alias that is called by."""


def split_arguments(frame: FrameType) -> tuple[object, list[int]] | None:
    """The dataset and the sizes of its parts, if this is a frame of `random_split`."""
    if frame.f_code.co_name != "random_split":
        return None
    return frame.f_locals["dataset"], [int(size) for size in frame.f_locals["lengths"]]


def base_seed(iterator: Any) -> int:
    return int(iterator._base_seed)


def fetcher_of(iterator: Any) -> Any:
    return iterator._dataset_fetcher


def progress(iterator: Any) -> tuple[int, bool]:
    """How many batches an iterator with workers has given, and whether that is all of them."""
    state = vars(iterator)
    given = state.get("_num_yielded", 0)
    return given, given > 0 and state["_rcvd_idx"] >= state["_send_idx"]


def graph_nodes_made() -> int:
    """Grows whenever autograd records an operation in this thread."""
    return int(torch._C._autograd._get_sequence_nr())


def steps_taken(optimizer_state: dict[object, dict[str, Any]]) -> int:
    """Grows with each step. Reading the value itself would wait for the device."""
    steps = (state.get("step") for state in list(optimizer_state.values()))
    return sum(s._version for s in steps if type(s) is torch.Tensor and not s.is_inference())


def inherited_settings() -> dict[str, Any]:
    """What multiprocessing copies into each new process, whichever way it is started."""
    settings: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return settings


def bit_generator(numpy_generator: object) -> Any:
    return object.__getattribute__(numpy_generator, "_bit_generator")
