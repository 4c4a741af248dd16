"""Whatever a user hands over in Python, as arrays or image files."""

from typing import Any

from gr_framework.data.labels import read_labels


def labelled(x: Any, y: Any = None, part: str = "train") -> tuple[Any, Any]:
    """Inputs and labels. Of a source with splits, `part="test"` takes the test split if there is one."""
    return unlabelled(x), read_labels(y, len(x))


def unlabelled(x: Any) -> Any:
    return x
