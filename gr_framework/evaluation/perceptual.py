"""LPIPS (Zhang et al. 2018) as an embedding, so that each image goes through VGG16 once."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from gr_framework.errors import ScholarError
from gr_framework.randomness import seeded

WEIGHTS = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights, which LPIPS was calibrated on
SMALLEST_SIDE = 32


def pretrained_trunk() -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        return load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
    except Exception as error:  # the hub client and the network each have their own errors
        raise ScholarError(f"cannot fetch {WEIGHTS} from huggingface.co ({type(error).__name__})") from error


class Perceptual:
    def __init__(self, trunk: Mapping[str, Tensor], device: torch.device) -> None:
        import lpips

        with warnings.catch_warnings(action="ignore"), seeded("lpips"):  # it uses old torchvision arguments
            self.model = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
        # Every random weight is replaced, or this raises.
        self.model.net.load_state_dict(
            {key: trunk[f"features.{key.partition('.')[2]}"] for key in self.model.net.state_dict()}
        )
        self.model.to(device).eval()
        self.device = device

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """Vectors whose squared distances are the LPIPS distances of these [0, 1] images."""
        x = images.to(self.device)[:, :3].expand(-1, 3, -1, -1)
        x = F.interpolate(x, [max(side, SMALLEST_SIDE) for side in x.shape[2:]], mode="bilinear")
        layers = self.model.net(self.model.scaling_layer(2 * x - 1))
        parts = [
            F.normalize(layer, dim=1) * (head.model[-1].weight / layer[0, 0].numel()).sqrt()
            for layer, head in zip(layers, self.model.lins, strict=True)
        ]
        return torch.cat([part.flatten(1) for part in parts], dim=1)
