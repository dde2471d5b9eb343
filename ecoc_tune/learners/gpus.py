"""Whether torch can use this machine's GPUs. Every part of the product asks here."""

import functools
import os
import subprocess
import sys

from ecoc_tune.errors import first_line, is_out_of_memory

WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


def usable_gpus() -> int:
    import torch

    visible = torch.cuda.device_count()  # this does not start CUDA
    return visible if visible and not gpu_trouble_in_another_process() else 0


def gpu_trouble() -> str | None:
    """Returns why torch cannot use a GPU here. A GPU that is too old counts as available until a kernel is run."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        return f"torch {torch.__version__}: {first_line(error)}"
    return None


@functools.cache
def gpu_trouble_in_another_process() -> str | None:
    """For a driver, because a process that has started CUDA holds GPU memory until it ends."""
    answer = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True)
    if answer.returncode == 0:
        return None
    return (answer.stderr.strip() or "the check crashed").splitlines()[-1]


def hide_gpus() -> None:
    """For a worker that was given none. Ray leaves them visible, and Adam starts CUDA wherever it sees one."""
    os.environ.update(WITHOUT_GPUS)


if __name__ == "__main__":
    sys.exit(gpu_trouble())
