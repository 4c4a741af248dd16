"""Hard attention to the task (Serra et al. 2018)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from gr_framework import Addon, Classifier, GrowingEmbedding, Lesson, Plan, ScholarError, Step
from solvers.addons.updates import held_back, old_head


class HAT(Addon):
    """Gives each task a mask over the units, and freezes what finished tasks use."""

    class Config(Addon.Config):
        sparsity: NonNegativeFloat = 0.75
        sharpness: float = Field(400.0, gt=1)
        embedding_rate: PositiveFloat = 1.0  # multiplies the learning rate for the masks
        renew: bool = False  # each task starts from fresh free weights; the paper keeps them

    config: Config
    scenarios = ("task",)
    scenario_reason = "it needs the task's identity at test time"
    terms = ("hat",)

    def owns(self, classifier: Classifier) -> set[str]:
        return {"the shared layers' updates", "the distillation term", "the exemplars", "the replay"}

    def build(self, classifier: Classifier) -> None:
        if not classifier.solver.sites():
            raise ScholarError("hat needs a chain of hidden layers to gate; use the mlp or the cnn solver")
        self.embeddings = nn.ModuleList(GrowingEmbedding(site.width) for site in classifier.solver.sites())

    def begin_task(self, lesson: Lesson) -> Plan:
        for module in self.embeddings:
            assert isinstance(module, GrowingEmbedding)
            module.grow(lesson.task + 1)
        training = lesson.classifier.solver.config.for_task(lesson.task)
        one_pass = math.ceil(len(lesson.rows) / training.batch_size)
        self._epoch = max(10, one_pass if training.epochs else min(training.steps, one_pass))
        self._used = [(embedding[:-1] > 0).any(0).float() for embedding in self.parameters()]
        if self.config.renew and lesson.task:
            self._renew(lesson)
        # Shared statistics would drift under the finished tasks.
        return Plan(freeze_statistics=lesson.task > 0)

    def gate(self, site: int, activations: Tensor, tasks: Tensor, step: int | None) -> Tensor:
        embedding = list(self.parameters())[site]
        mask = (embedding[tasks] > 0).float() if step is None else self._attention(embedding, step)[None]
        return activations * mask.view(*mask.shape, *[1] * (activations.ndim - 2))

    def loss(self, step: Step) -> dict[str, Tensor]:
        attention = torch.cat([self._attention(embedding, step.index) for embedding in self.parameters()])
        free = 1 - torch.cat(self._used)
        return {"hat": self.config.sparsity * (attention * free).sum() / free.sum().clamp(min=1)}

    @contextmanager
    def around_update(self, lesson: Lesson, step: int) -> Iterator[None]:
        s, s_max = self._sharpness(step), self.config.sharpness
        holds: list[tuple[Tensor, Tensor | float]] = []
        for embedding in self.parameters():
            assert embedding.grad is not None
            e = embedding.detach()
            embedding.grad = embedding.grad * s_max * ((s * e).clamp(-50, 50).cosh() + 1) / (s * (e.cosh() + 1))
            holds += [(e[:-1], 1), (e[-1], 1 - self.config.embedding_rate)]
        with held_back([*holds, *self._frozen(lesson)] if lesson.task else holds):
            yield
        for embedding in self.parameters():
            embedding.detach()[-1].clamp_(-6, 6)

    def summary(self) -> dict[str, float]:
        used = torch.cat([(embedding > 0).any(0) for embedding in self.parameters()])
        return {"hat_capacity_used": float(used.float().mean())}

    def _renew(self, lesson: Lesson) -> None:
        """A unit that a task tried and dropped is often left dead, and no later task could take it up."""
        with held_back(self._frozen(lesson)):
            for site in lesson.classifier.solver.sites():
                for layer in site.layers.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        layer.reset_parameters()

    def _sharpness(self, step: int) -> float:
        s_max = self.config.sharpness
        return 1 / s_max + (s_max - 1 / s_max) * (step % self._epoch) / (self._epoch - 1)

    def _attention(self, embedding: Tensor, step: int) -> Tensor:
        return (self._sharpness(step) * embedding[-1]).sigmoid()

    def _frozen(self, lesson: Lesson) -> Iterator[tuple[Tensor, Tensor | float]]:
        """min(A_out, A_in) for each weight, where A_in is 1 for biases and in the first layer."""
        used_in = None
        for site, used in zip(lesson.classifier.solver.sites(), self._used, strict=True):
            for parameter in site.layers.parameters():
                share = used
                if parameter.ndim > 1 and used_in is not None:
                    # After a flatten, the channels repeat for each position.
                    share = used[:, None] * used_in.repeat(parameter.shape[1] // len(used_in))
                yield parameter, share.view(*share.shape, *[1] * (parameter.ndim - share.ndim))
            used_in = used
        yield from ((tensor, 1) for tensor in old_head(lesson))
