"""A simulated CUDA device. Tensors stay in main memory, but are marked, and obey CUDA's rules on mixing devices.

It finds code that mixes devices. It does not test speed, or a real GPU's rounding.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda")


def is_marked(value):
    return isinstance(value, Tensor) and vars(value).get("on_gpu", False)


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__" and is_marked(args[0]):
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (asked := getattr(func.__self__, "__name__", "")) in answers:
                return answers[asked]
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        marked = any(map(is_marked, tensors))
        named = [torch.device(one).type for one in (*args, kwargs.get("device")) if _is_device(one)]
        if name == "cpu" or (name == "to" and named):
            marked, rest = named == ["cuda"], [one for one in args[1:] if not _is_device(one)]
            result = args[0].to(*rest or [args[0].dtype], copy=True)
        else:
            if marked:
                self._check(name, args, tensors)
            marked |= named == ["cuda"]
            result = func(*args, **kwargs | ({"device": "cpu"} if named == ["cuda"] else {}))
        if marked:
            self.used.add(name)
            for one in result if isinstance(result, tuple | list) else [result]:
                if isinstance(one, Tensor):
                    one.on_gpu = True
        return result

    @staticmethod
    def _check(name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name in ("__getitem__", "__setitem__"):  # a GPU tensor takes indices from the CPU, but not the reverse
            tensors = [args[0], *(one for one in args[2:] if isinstance(one, Tensor))]
        if any(one.ndim and not is_marked(one) for one in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
