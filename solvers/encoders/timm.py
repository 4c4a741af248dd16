import copy
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Encoder, Inputs, ScholarError, mixed_precision


class Timm(Encoder):
    """A pretrained image model from timm. Its weights are saved with the scholar."""

    class Config(Encoder.Config):
        # A plain name: timm would also take a hub address or a folder, which a checkpoint must not name.
        model: str = Field("vit_small_patch14_dinov2.lvd142m", pattern=r"^[\w.]+$")
        size: int = Field(112, ge=16, le=1024)
        patch_mean: bool = False  # a vision transformer's mean patch token, beside its own features
        mixed_precision: bool = False

    config: Config
    resizes = True
    mean: Tensor
    std: Tensor

    def image_shape(self, typical: tuple[int, ...] = ()) -> tuple[int, ...]:
        return 3, self.config.size, self.config.size

    def build(self, spec: DataSpec) -> DataSpec:
        if not spec.pixels:
            raise ScholarError("the timm encoder needs images with values in 0..1 or 0..255; use --encoder none")
        self.network = self._create(pretrained=False)
        if self.config.patch_mean and not hasattr(self.network, "num_prefix_tokens"):
            raise ScholarError(f"timm.patch_mean needs a vision transformer, and {self.config.model} is not one")
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        try:
            return DataSpec(tuple(self.eval()(torch.zeros(1, *self.image_shape())).shape[1:]), pixels=False)
        except (RuntimeError, AssertionError) as error:
            raise ScholarError(f"{self.config.model} cannot take timm.size={self.config.size}: {error}") from error

    def fit(self, x: Inputs) -> None:
        self.network.load_state_dict(self._create(pretrained=True).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.image_shape():
            x = F.interpolate(x, self.image_shape()[1:], mode="bicubic", antialias=True).clamp(0, 1)
        with mixed_precision(x.device, self.config.mixed_precision):
            tokens = self.network.forward_features((x - self.mean) / self.std).float()
        parts = [self.network.forward_head(tokens)]
        if self.config.patch_mean:
            parts.append(tokens[:, self.network.num_prefix_tokens :].mean(1))
        return torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], 1)  # one scale, whatever the model

    def for_export(self) -> "Timm":
        plain = copy.copy(self)
        plain.config = self.config.model_copy(update={"mixed_precision": False})
        return plain

    def _create(self, pretrained: bool) -> Any:
        import timm

        name = self.config.model
        try:
            fixed_size = timm.get_pretrained_cfg_value(name, "fixed_input_size")
            size = {"img_size": self.config.size} if fixed_size else {}
            return timm.create_model(name, pretrained=pretrained, num_classes=0, **size)
        except Exception as error:  # timm, the hub client and the network each have their own errors
            hint = "it needs huggingface.co once, or a copy under HF_HOME" if pretrained else "check timm.model"
            raise ScholarError(f"cannot load the timm model '{name}' ({hint}): {error}") from error
