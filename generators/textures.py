"""A loss on features that needs no pretraining: how much of each texture lies in each part of an image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, ScholarError, as_float

SIDE = 5  # of a patch
STRIDE = 3  # odd, or a decoder that doubles its grid could answer with a checkerboard
FILTERS = 96
CELLS = 4  # along each side; within a cell, it does not matter where a texture lies
IMAGES = 256  # that the patches come from
FLOOR = 1e-2  # a variance below which whitening does not amplify
THRESHOLD = 0.5  # in standard deviations of a filter's response


def require_textures(spec: DataSpec) -> None:
    if not spec.pixels or len(spec.shape) != 3 or min(spec.shape[1:]) < SIDE:
        raise ScholarError(f"a loss on features needs images of at least {SIDE} px; set generator.feature_loss=0")


class Textures:
    """The filters are whitened patches of one task's images. They are no module, so they are never saved."""

    def __init__(self, images: Tensor) -> None:
        some = as_float(images[torch.randperm(len(images))[:IMAGES].to(images.device)])
        patches = F.unfold(some, SIDE, stride=SIDE).movedim(1, 2).flatten(0, 1)
        mean = patches.mean(0)
        patches = patches - mean
        covariance = patches.T @ patches / len(patches) + torch.diag(torch.full_like(mean, FLOOR))
        chosen = patches[torch.randint(len(patches), (FILTERS,)).to(images.device)]
        filters = torch.linalg.solve(covariance, chosen.T).T
        filters = filters / ((filters @ covariance) * filters).sum(1, keepdim=True).sqrt().clamp(min=1e-6)
        self.filters, self.bias = filters.reshape(FILTERS, -1, SIDE, SIDE), -filters @ mean

    def __call__(self, x: Tensor) -> Tensor:
        """(n, *shape) -> (n, features). A blurred image has less of nearly every one."""
        responses = F.conv2d(x.contiguous(memory_format=torch.channels_last), self.filters, self.bias, STRIDE)
        return F.adaptive_avg_pool2d((responses - THRESHOLD).relu_(), CELLS).flatten(1).float()


def class_gaps(real: Tensor, fake: Tensor, conditions: Tensor) -> Tensor:
    """For each row, the mean squared difference between its condition's mean real and mean fake features."""
    alike = (conditions[:, None] == conditions).float()
    return (alike @ (real - fake) / alike.sum(1, keepdim=True)).square().mean(1)
