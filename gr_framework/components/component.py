from typing import Any, ClassVar, Self

from torch import Tensor, nn

from gr_framework.components.store import ExemplarStore
from gr_framework.data.syllabus import Renumbering
from gr_framework.errors import ScholarError
from gr_framework.options import Options
from gr_framework.registry import section_of

State = dict[str, Tensor]


class Component(nn.Module):
    """A part of a scholar, made from keyword options that its `Config` validates.

    Lasting state lives in parameters and buffers; both may change shape from task to task.
    Draw random numbers from torch's default stream: the scholar seeds it for each purpose.
    """

    class Config(Options):
        pass

    config: Config
    adjustable: ClassVar[tuple[str, ...] | None] = ()  # the options that --from may change; None for all

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.config = self.Config.parse(options, section_of(type(self).__name__))

    def __repr__(self) -> str:
        options = self.config.model_dump(exclude_defaults=True)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in options.items())})"

    @property
    def merges(self) -> bool:
        """Whether `renumber` can merge conditions. By default it can if all the state is in exemplar stores."""
        return len(self.state_dict()) == sum(len(store.state_dict()) for store in self._stores)

    def renumber(self, change: Renumbering) -> None:
        """Follow the scholar when it drops or merges conditions."""
        for store in self._stores:
            store.renumber(change)

    @property
    def separable(self) -> bool:
        """Whether each class has state of its own, so that `renumber` leaves no trace of one that it drops."""
        return type(self).absorb is not Component.absorb

    def absorb(self, other: Self) -> None:
        """Optional, and only for a separable part. Put another scholar's conditions and outputs after these."""
        raise NotImplementedError

    def rescale(self, factor: Tensor, offset: Tensor) -> None:
        """For a separable part. Standardised rows, flattened, become x * factor + offset from now on."""
        raise ScholarError(f"{type(self).__name__} cannot follow an edit of vectors, because it has no `rescale`")

    @classmethod
    def upgrade(cls, options: dict[str, Any], state: State) -> tuple[dict[str, Any], State]:
        """Today's options and tensors, for those in a checkpoint of format 1."""
        return options, state

    @property
    def stored_real_samples(self) -> int:
        """How many real samples this part keeps."""
        return sum(len(store.rows) for store in self._stores)

    @property
    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())

    @property
    def _stores(self) -> list[ExemplarStore]:
        return [module for module in self.modules() if isinstance(module, ExemplarStore)]
