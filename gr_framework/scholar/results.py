"""What a scholar returns: a list and a tensor, each a little more convenient in a notebook."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gr_framework.data.labels import Label
from gr_framework.errors import ScholarError

MOST_SHOWN = 256


class Predictions(list[Label]):
    """A list of labels. Against an array or a tensor, `==` compares row by row."""

    def __eq__(self, other: object) -> Any:
        if not hasattr(other, "shape"):
            return list(self) == other
        labels = np.asarray(other.cpu() if isinstance(other, Tensor) else other)
        if labels.shape not in ((), (len(self),)):
            raise ScholarError(f"cannot compare {len(self)} predictions with labels of shape {labels.shape}")
        mine = np.array(self)
        numeric = mine.dtype.kind == "i" and labels.dtype.kind in "biuf"
        same = mine == labels if numeric else mine.astype(str) == labels.astype(str)  # the folder "3" is the class 3
        return torch.from_numpy(same).to(other.device) if isinstance(other, Tensor) else same

    def __ne__(self, other: object) -> Any:
        same = self == other
        return not same if isinstance(same, bool) else ~same


class Images(Tensor):
    """A tensor of images that a notebook shows as a grid. Whatever is computed or saved from it is a plain tensor."""

    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def _repr_png_(self) -> bytes:
        from torchvision.utils import save_image

        zoom = max(1, 56 // max(self.shape[2:]))
        shown = self[:MOST_SHOWN, :3].repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)
        save_image(shown, file := io.BytesIO(), "png", nrow=16, pad_value=0.5)
        return file.getvalue()
