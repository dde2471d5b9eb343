"""A device that is not the CPU, for a machine with no GPU. Its tensors hold real values and refuse what CUDA refuses.

It uses private calls of torch that cannot be undone, so it belongs in a process of its own.
"""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("standin:0")

_waits = []
aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
INDEXINGS = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host must learn a value, or the size of the result.
READ_BY_THE_HOST = {
    aten._local_scalar_dense,
    aten.item,
    aten.is_nonzero,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *unused):
        return OnDevice(inner["held"])

    def numpy(self):
        raise TypeError("can't convert a tensor on the device to numpy; use Tensor.cpu() first")

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


class _MakingTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


@contextlib.contextmanager
def stand_in_gpu():
    """Within it, tensors can be made on the device. Yields a growing list of the calls that stall the host."""
    plain_tensor = torch.tensor

    def tensor(data, *, device=None, **keys):  # torch's own would bypass Python
        return plain_tensor(data, **keys).to(device)

    # In inference mode, a subclass cannot give views of its tensors.
    with (
        _MakingTensors(),
        mock.patch.multiple(
            torch, tensor=tensor, inference_mode=lambda mode=True: torch.no_grad() if mode else torch.enable_grad()
        ),
    ):
        yield _waits


def run(operator, args, kwargs):
    kind = operator.overloadpacket
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    reads_the_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    target = kwargs.get("device")
    ends_on_the_device = target.type == DEVICE.type if target else reads_the_device
    if not reads_the_device and not ends_on_the_device:
        return operator(*args, **kwargs)

    on_the_host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    may_mix = kind in COPIES or (kind in INDEXINGS and isinstance(args[0], OnDevice))
    if reads_the_device and on_the_host and not may_mix:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a generator of the device, in {operator}")

    if kind is aten.copy_:
        ends_on_the_device = isinstance(args[0], OnDevice)
    is_queued = kwargs.get("non_blocking") or (kind is aten.copy_ and len(args) > 2 and args[2])
    indexes_by_a_mask = kind is aten.index and any(index is not None and index.dtype == torch.bool for index in args[1])
    if kind in READ_BY_THE_HOST or indexes_by_a_mask or not ends_on_the_device or (on_the_host and not is_queued):
        _waits.append(str(operator))

    held_args, held_kwargs = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    result = operator(*held_args, **(held_kwargs | {"device": torch.device("cpu")} if target else held_kwargs))
    if not ends_on_the_device:
        return result
    wrapped = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, result)
    return return_and_correct_aliasing(operator, args, kwargs, wrapped) if reads_the_device else wrapped
