"""The same jobs through Avalanche's public interface: the same networks, steps and batch, and no logging."""

from collections.abc import Callable
from typing import Any

import torch
from avalanche import training
from avalanche.benchmarks import nc_benchmark
from avalanche.training import plugins
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from benchmarks.workload import BATCH, EXEMPLARS, LATENT, Workload

CORRECTION_EPOCHS = 10  # BiC's second stage; Avalanche's default of 200 would outweigh so short a first stage

# Avalanche 0.6.0 passes an argument that torch has removed.
plugins.bic.MultiStepLR = lambda *args, verbose=False, **options: torch.optim.lr_scheduler.MultiStepLR(*args, **options)


class StopAfter(plugins.SupervisedPlugin):
    """Avalanche counts epochs, whose length depends on the exemplars. This counts steps."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def after_training_iteration(self, strategy: Any, **_: Any) -> None:
        if strategy.clock.train_iterations % self.steps == 0:
            strategy.stop_training()


class VAE(nn.Module):
    def __init__(self, shape: torch.Size, hidden: tuple[int, int]) -> None:
        super().__init__()
        self.encoder = nn.Sequential(_dense(shape.numel(), *hidden), nn.Linear(hidden[1], 2 * LATENT))
        self.decoder = nn.Sequential(
            _dense(LATENT, *hidden), nn.Linear(hidden[1], shape.numel()), nn.Unflatten(1, shape)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean)), mean, log_variance

    @torch.no_grad()
    def generate(self, n: int) -> Tensor:
        return self.decoder(torch.randn(n, LATENT)).sigmoid()


def teaching(method: str, workload: Workload) -> Callable[[], None]:
    images, labels = map(torch.tensor, workload.images())
    data: Any = TensorDataset(images / 255, labels)
    data.targets = labels.tolist()
    stream = nc_benchmark(data, data, workload.tasks, task_labels=False, shuffle=False).train_stream
    strategy = _strategy(method, workload, images.shape[1:])
    return lambda: strategy.train(stream)


def _strategy(method: str, workload: Workload, shape: torch.Size) -> Any:
    def settings(model: nn.Module, *extra: Any) -> dict[str, Any]:
        schedule = {"train_mb_size": BATCH, "eval_mb_size": BATCH, "train_epochs": workload.steps}
        optimiser, hooks = torch.optim.Adam(model.parameters()), [StopAfter(workload.steps), *extra]
        return schedule | {"optimizer": optimiser, "plugins": hooks, "evaluator": None}

    body, head = _dense(shape.numel(), *workload.hidden), nn.Linear(workload.hidden[1], 2 * workload.tasks)
    solver = nn.Sequential(body, head)
    if method == "icarl":
        memory = {"memory_size": EXEMPLARS, "fixed_memory": True, "buffer_transform": None}
        return training.ICaRL(feature_extractor=body, classifier=head, **memory, **settings(solver))
    if method == "replay":
        vae = VAE(shape, workload.hidden)
        generator = training.VAETraining(model=vae, criterion=_elbo, **settings(vae, plugins.GenerativeReplayPlugin()))
        return training.GenerativeReplay(model=solver, generator_strategy=generator, **settings(solver))
    addons = {
        "ewc": plugins.EWCPlugin(1.0, mode="online", decay_factor=1.0),
        "mas": plugins.MASPlugin(),
        "lwf": plugins.LwFPlugin(),
        "bic": plugins.BiCPlugin(EXEMPLARS, BATCH // 2, BATCH // 2, stage_2_epochs=CORRECTION_EPOCHS),
    }
    return training.Naive(model=solver, criterion=nn.CrossEntropyLoss(), **settings(solver, addons[method]))


def _dense(inputs: int, first: int, second: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU())


def _elbo(x: Tensor, output: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    logits, mean, log_variance = output
    kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
    return (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + kl) / x.numel()
