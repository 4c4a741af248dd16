from typing import Any

from torch import nn

from gr_framework.options import Options
from gr_framework.registry import section_of


class Component(nn.Module):
    """A part of a scholar, made from keyword options that its `Config` validates.

    Lasting state lives in parameters and buffers; both may change shape from task to task.
    Draw random numbers from torch's default stream: the scholar seeds it for each purpose.
    """

    class Config(Options):
        pass

    config: Config

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.config = self.Config.parse(options, section_of(type(self).__name__))

    @property
    def stored_real_samples(self) -> int:
        """How many real samples this part keeps."""
        return 0

    @property
    def stored_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.state_dict().values())
