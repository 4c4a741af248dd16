"""Settings as they arrive from flags, files and presets: flat, with dotted keys, not yet validated."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from gr_framework.errors import ScholarError, unknown

Settings = dict[str, Any]

MAX_CONFIG_BYTES = 100_000
MAX_CONFIG_VALUES = 5_000  # aliases let a small file repeat its values without end
PRESETS = resources.files("gr_framework") / "presets"


def normal_key(key: str) -> str:
    """`Order-Seed` is `order_seed`, and `generator.name` is `generator`."""
    section, dot, option = key.strip().lstrip("-").lower().rpartition(".")
    if option == "name" and section in ("generator", "solver", "encoder"):
        return section
    if (section, option) == ("", "parent"):  # Python cannot spell `from=`
        return "from"
    return section.replace("_", "-") + dot + option.replace("-", "_")


def merged(*layers: Settings) -> Settings:
    """Later layers win."""
    return {key: value for layer in layers for key, value in layer.items()}


def is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", "~", ""))


def flatten(values: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and key != "data":  # a data set may be a mapping too
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[normal_key(prefix + key)] = str(value.expanduser().absolute()) if isinstance(value, Path) else value
    return flat


def read_yaml(content: bytes, source: str) -> Settings:
    """Scalars stay text, so a file and a flag go through the same typed validation."""
    if len(content) > MAX_CONFIG_BYTES:
        raise ScholarError(f"{source} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config file")
    flat: Settings = {}
    values = 0

    def read(node: yaml.Node, path: tuple[str, ...]) -> None:
        nonlocal values
        if (values := values + (len(node.value) if isinstance(node, yaml.SequenceNode) else 1)) > MAX_CONFIG_VALUES:
            raise ScholarError(f"{source} is over the limit of {MAX_CONFIG_VALUES:,} values for a config file")
        key, where = normal_key(".".join(path)), f"{source}, line {node.start_mark.line + 1}"
        is_section = isinstance(node, yaml.MappingNode) and len(path) < 2
        if is_section and all(isinstance(name, yaml.ScalarNode) for name, _ in node.value):
            for name, value in node.value:
                read(value, (*path, name.value))
            return
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not path or not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise ScholarError(f"{where}: expected 'option: value', with a space after the colon")
        if key in flat:
            raise ScholarError(f"{where}: '{key}' is set twice")
        if node.value == "":
            raise ScholarError(f"{where}: '{key}' has no value; give one, write none, or remove the line")
        texts = ["none" if item.tag.endswith(":null") else item.value.strip() for item in items]
        flat[key] = texts if isinstance(node, yaml.SequenceNode) else texts[0]

    try:
        if root := yaml.compose(content, yaml.SafeLoader):
            read(root, ())
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise ScholarError(f"{source} is not valid UTF-8 YAML: {reason}") from error
    return flat


def read_config(path: Path) -> Settings:
    try:
        with path.expanduser().open("rb") as file:
            return read_yaml(file.read(MAX_CONFIG_BYTES + 1), str(path))
    except OSError as error:
        raise ScholarError(f"cannot read the config file {path}: {error.strerror}") from error


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in PRESETS.iterdir() if file.name.endswith(".yaml"))


def preset_summary(name: str) -> str:
    return (PRESETS / f"{name}.yaml").read_text("utf-8").partition("\n")[0].removeprefix("# ")


def preset_layers(name: str) -> list[Settings]:
    """A preset's settings, after those of the preset that it builds on."""
    if name not in preset_names():
        raise unknown("preset", name, preset_names())
    settings = read_yaml((PRESETS / f"{name}.yaml").read_bytes(), name)
    return [*(preset_layers(settings["preset"]) if "preset" in settings else []), settings]
