import torch
from torch import Tensor
from torch.nn import functional as F

SMALLEST_CLUSTER = 5  # the mean of fewer rows is too close to being a stored sample


def k_means(x: Tensor, clusters: int) -> list[Tensor]:
    """The rows of each cluster."""
    return [x[members] for members in cluster_members(x, clusters)]


def cluster_members(x: Tensor, clusters: int) -> list[Tensor]:
    """A mask of the rows for each cluster. A centre that attracts too few is dropped."""
    centres = x[torch.randperm(len(x))[: max(1, clusters)]]
    for _ in range(12):
        nearest = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2).argmin(1)
        counts = nearest.bincount(minlength=len(centres))
        kept = counts >= min(SMALLEST_CLUSTER, int(counts.max()))
        centres = (F.one_hot(nearest, len(centres)).T.float() @ x / counts[:, None])[kept]
    return [nearest == cluster for cluster in kept.nonzero()[:, 0]]
