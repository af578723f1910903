"""Reading a config file so that names stay as they were typed."""

import os
import re
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace, get_loader, set_dumper
from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.errors import StitchworkError, require

DATA_NAMES = ("image", "split", "group", "missing", "oversample")
TASK_NAMES = ("column", "columns", "classes", "none", "separator")


class _Dumper(yaml.SafeDumper):
    """Quotes a name such as 1E3, which PyYAML takes for text but the parser, reading its own dump, for a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), "-+.0123456789")


def config_text(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


set_dumper("yaml", config_text)


class ConfigParser(LightningArgumentParser):
    def parse_path(self, path: str | os.PathLike[str], *_: Any, **kwargs: Any) -> Namespace:
        if not Path(path).is_file():  # such as standard input
            return super().parse_path(path, **kwargs)
        root = _read_config(Path(path))
        if "--ckpt_path" in self._option_string_actions and _values(root, ("model",), Path(path)):
            self._keep_own_options(root, "--")  # a whole run's config, of which the checkpoint has the rest
        text = yaml.serialize(root, allow_unicode=True)
        with chdir(Path(path).absolute().parent):  # where the parser looks for the files that a config includes
            return self.parse_string(text, path=Path(path).name, **kwargs)

    def _keep_own_options(self, node: yaml.Node, prefix: str) -> None:
        options, kept = self._option_string_actions, []
        for key, value in node.value:
            if f"{prefix}{key.value}" in options:
                kept.append((key, value))
            elif isinstance(value, yaml.MappingNode) and any(o.startswith(f"{prefix}{key.value}.") for o in options):
                self._keep_own_options(value, f"{prefix}{key.value}.")
                kept.append((key, value))
        node.value = kept


def read_settings(path: Path) -> dict[Any, Any]:
    """A YAML file of settings that is not a config, with numbers such as 1e-3 read as in one."""
    root = _compose(path)
    require(isinstance(root, yaml.MappingNode), f"{path} holds no settings. Write one `key: value` on each line.")
    for _, section in _entries(root, path):
        list(_entries(section, path))  # which refuses a key that is set twice
    try:
        return get_loader("yaml")(yaml.serialize(root, allow_unicode=True))
    except yaml.MarkedYAMLError as error:
        raise StitchworkError(f"{path} is not plain YAML: {error.problem}.") from error


def _compose(path: Path) -> Any:
    try:
        return yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StitchworkError(
            f"{path}{line} is not valid YAML: {error.problem}. Indent with spaces, put a plain space after each "
            'colon, and put quotes around text with special characters, as in "{id}.jpg".'
        ) from error
    except yaml.reader.ReaderError as error:
        raise StitchworkError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error


def _read_config(path: Path) -> yaml.Node:
    """The file with its names in quotes: YAML would read `no` as false, `01` as 1 and `010` as 8."""
    root = _compose(path)
    if not isinstance(root, yaml.MappingNode):
        raise StitchworkError(f"{path} holds no settings. `init` drafts a config from your data.")
    for data in _values(root, ("data",), path):
        names = list(_values(data, DATA_NAMES, path))
        for tasks in _values(data, ("tasks",), path):
            for name, task in _entries(tasks, path):
                _quote(name)
                for arguments in _values(task, ("init_args",), path):
                    names += _values(arguments, TASK_NAMES, path)
        for node in names:
            if isinstance(node, yaml.SequenceNode):
                for item in node.value:
                    _quote(item)
            elif not node.tag.endswith(":null"):
                _quote(node)
    return root


def _entries(node: yaml.Node, path: Path) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        place = f"{path} line {key.start_mark.line + 1}"
        require(str(key.value) not in seen, f"{place}: {key.value!r} is set twice. Remove or rename one.")
        seen.add(str(key.value))
        yield key, value


def _values(node: yaml.Node, keys: tuple[str, ...], path: Path) -> list[yaml.Node]:
    return [value for key, value in _entries(node, path) if key.value in keys]


def _quote(node: yaml.Node) -> None:
    if isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":merge"):
        node.tag, node.style = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG, '"'
