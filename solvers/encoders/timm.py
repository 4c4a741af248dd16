import math
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from gr_framework import DataSpec, Encoder, Inputs, ScholarError, mixed_precision
from solvers.encoders.int8 import Int8Linear, round_linear_layers
from solvers.encoders.pieces import in_pieces
from solvers.encoders.vit import block_features, is_plain_vit

FULL_SIDE = 224
GROWTH = 0.3  # the side grows as this power of a small image's: 32 px is enlarged to 126, and 64 px to 154
MOST_OBLONG = 3
EARLY_WEIGHT = 0.7  # earlier blocks vary mostly with colour and texture, and less with the class
CACHED_PIXELS = 4 * FULL_SIDE**2


class Timm(Encoder):
    """A pretrained image model from timm. Its weights are saved with the scholar."""

    class Config(Encoder.Config):
        # A plain name: timm would also take a hub address or a folder, which a checkpoint must not name.
        model: str = Field("vit_small_patch14_dinov2.lvd142m", pattern=r"^[\w.]+$")
        size: int | None = Field(None, ge=16, le=1024)  # a square; by default, a shape that suits the images
        blocks: int = Field(4, ge=0)  # how many blocks of a plain vision transformer add features
        patch_mean: bool = False  # a vision transformer's mean patch token, in place of the blocks' features
        int8: bool = True  # for a plain vision transformer
        mixed_precision: bool = True

    config: Config
    resizes = True
    public = True
    mean: Tensor
    std: Tensor

    @classmethod
    def upgrade(cls, options: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        return {"blocks": 0, "int8": False, "mixed_precision": False} | options, state

    def image_shape(self, typical: tuple[int, ...]) -> tuple[int, ...]:
        if self.config.size:
            return 3, self.config.size, self.config.size
        height, width = typical[1:] if len(typical) == 3 else (1, 1)
        side = FULL_SIDE * min(1, math.sqrt(height * width) / FULL_SIDE) ** GROWTH
        stretch = math.sqrt(min(max(height / width, 1 / MOST_OBLONG), MOST_OBLONG))
        with torch.device("meta"):
            network = self._create(pretrained=False)
        if is_plain_vit(network):
            patch = network.patch_embed.patch_size[0]
        elif network.pretrained_cfg.get("fixed_input_size"):  # its windows may fit no other shape
            return 3, *network.pretrained_cfg["input_size"][1:]
        else:
            patch = 32
        return 3, *(patch * max(1, round(length / patch)) for length in (side * stretch, side / stretch))

    def build(self, spec: DataSpec) -> DataSpec:
        if not spec.pixels:
            raise ScholarError("the timm encoder needs images with values in 0..1 or 0..255; use --encoder none")
        self.shape = spec.shape
        self.network = self._sized(pretrained=False)
        if self.config.patch_mean and not hasattr(self.network, "num_prefix_tokens"):
            raise ScholarError(f"timm.patch_mean needs a vision transformer, and {self.config.model} is not one")
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        try:
            with torch.no_grad():
                return DataSpec(tuple(self.eval()(torch.zeros(1, *self.shape)).shape[1:]), pixels=False)
        except (RuntimeError, AssertionError) as error:
            raise ScholarError(f"{self.config.model} cannot take timm.size={self.shape[1]}: {error}") from error

    def fit(self, x: Inputs) -> None:
        self.network.load_state_dict(self._sized(pretrained=True).state_dict())

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.shape:
            x = F.interpolate(x, self.shape[1:], mode="bicubic", antialias=True).clamp(0, 1)
        return in_pieces(self._features, x, CACHED_PIXELS / math.prod(self.shape[1:]))

    def condense(self, features: Tensor) -> Tensor:
        """A transformer's blocks write to one stream, so their features can be added up."""
        head, *blocks = features.split(getattr(self.network, "head_hidden_size", features.shape[1]), dim=1)
        return torch.cat([head, EARLY_WEIGHT / len(blocks) ** 0.5 * torch.stack(blocks).sum(0)], 1) if blocks else head

    def for_export(self) -> Self:
        plain = super().for_export()
        for layer in plain.modules():
            if isinstance(layer, Int8Linear):
                layer.in_integers = False
        return plain

    def _features(self, x: Tensor) -> Tensor:
        config, network, x = self.config, self.network, (x - self.mean) / self.std
        with mixed_precision(x.device, config.mixed_precision):
            if config.blocks and is_plain_vit(network) and not config.patch_mean:
                tokens, parts = block_features(network, x, config.blocks)
            else:
                tokens = network.forward_features(x)
                parts = [tokens[:, network.num_prefix_tokens :].float().mean(1)] if config.patch_mean else []
        parts = [network.forward_head(tokens.float()), *parts]
        return torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], 1)  # one scale, whatever the model

    def _sized(self, pretrained: bool) -> Any:
        network = self._create(pretrained, self.shape[1:])
        if self.config.int8 and is_plain_vit(network):
            round_linear_layers(network.blocks)
        return network

    def _create(self, pretrained: bool, size: tuple[int, ...] | None = None) -> Any:
        import timm

        name = self.config.model
        try:
            options = {"img_size": size} if size and timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
            return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
        except Exception as error:  # timm, the hub client and the network each have their own errors
            hint = "it needs huggingface.co once, or a copy under HF_HOME" if pretrained else "check timm.model"
            raise ScholarError(f"cannot load the timm model '{name}' ({hint}): {error}") from error
