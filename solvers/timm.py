"""Any of timm's image models, trained end to end."""

import math
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional as F

from gr_framework import DataSpec, ModuleSolver, ScholarError

SMALLEST_SIZE = 64  # most models shrink an image 16 or 32 times


class Prepared(nn.Module):
    """A timm model behind the resizing and normalisation that it expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, size: int, spec: DataSpec) -> None:
        super().__init__()
        self.model, self.size = model, size
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = torch.tensor(model.pretrained_cfg.get(name, neutral) if spec.pixels else neutral)
            # Against three values, a grey image broadcasts to colour.
            per_channel = values.expand(3) if spec.shape[0] in (1, 3) else values.mean()
            self.register_buffer(name, per_channel.reshape(-1, 1, 1).clone())

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (self.size, self.size):
            x = F.interpolate(x, (self.size, self.size), mode="bilinear", antialias=max(x.shape[2:]) > self.size)
        return self.model((x - self.mean) / self.std)


class TimmNet(ModuleSolver):
    """A timm model, trained end to end from pretrained or random weights."""

    class Config(ModuleSolver.Config):
        # A plain name: timm would also take a hub address or a folder, which a checkpoint must not name.
        model: str = Field("resnet18", pattern=r"^[\w.]+$")
        pretrained: bool = True
        size: int | None = Field(None, ge=8, le=1024)  # by default, near the images' own
        frozen: NonNegativeInt = 0  # how many stages do not learn, counting the stem as the first

    config: Config
    body: Prepared

    @property
    def pretrained(self) -> bool:
        return self.config.pretrained

    def build(self, spec: DataSpec) -> int:
        if len(spec.shape) != 3:
            raise ScholarError("the timm-net solver needs images, not vectors; use --encoder none, or --solver mlp")
        self._channels = 3 if spec.shape[0] == 1 else spec.shape[0]
        for size in self._sizes(max(spec.shape[1:])):
            try:
                self.body = Prepared(self._create(size, pretrained=False), size, spec)
                features = self.count_features(spec)
                break
            except Exception as error:  # each model has its own way to refuse a size
                reason = " ".join(str(error.__cause__ or error).split())
        else:
            raise ScholarError(f"{self.config.model} cannot take timm-net.size={size} ({reason}); choose another")
        self._freeze()
        return features

    def initialise(self) -> None:
        if not self.config.pretrained:
            return
        try:
            weights = self._create(self.body.size, pretrained=True).state_dict()
        except Exception as error:  # timm, the hub client and the network each have their own errors
            raise ScholarError(
                f"cannot get the weights of {self.config.model} ({' '.join(str(error).split())}); they need "
                "huggingface.co once, or a copy under HF_HOME; or set timm-net.pretrained=false"
            ) from error
        self.body.model.load_state_dict(weights)

    def train(self, mode: bool = True) -> Self:
        """Frozen stages keep their statistics too."""
        super().train(mode)
        for layer in self.modules():
            if hasattr(layer, "running_mean") and any(not weight.requires_grad for weight in layer.parameters()):
                layer.eval()
        return self

    def _sizes(self, side: int) -> list[int]:
        """The sizes to try: the one asked for; or a small one, and then the model's own."""
        import timm

        name = self.config.model
        try:
            defaults = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise ScholarError(f"timm-net.model={name}: {error}") from error
        if not timm.is_model(name):
            raise ScholarError(f"timm has no model '{name}'; timm.list_models() gives the names")
        self._fixed_size = bool(defaults and defaults.fixed_input_size)
        own = defaults.input_size[-1] if defaults else 224
        stride = 14 if "patch14" in name else 32  # so that no margin is cut off
        small = min(stride * math.ceil(max(side, SMALLEST_SIZE) / stride), own)
        return [self.config.size] if self.config.size else [small, own]

    def _create(self, size: int, pretrained: bool) -> Any:
        import timm

        sized = {"img_size": size} if self._fixed_size else {}
        return timm.create_model(
            self.config.model, pretrained=pretrained, num_classes=0, in_chans=self._channels, **sized
        )

    def _freeze(self) -> None:
        from timm.models import group_parameters

        if not self.config.frozen:
            return
        model = self.body.model
        stages = list(group_parameters(model, model.group_matcher(coarse=True)).values())
        if self.config.frozen > len(stages):
            raise ScholarError(f"{self.config.model} has {len(stages)} stages; set timm-net.frozen to that or less")
        for stage in stages[: self.config.frozen]:
            for name in stage:
                model.get_parameter(name).requires_grad_(False)
