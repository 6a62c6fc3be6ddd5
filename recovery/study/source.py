"""Finding and reading config files. A user's file takes precedence over a packaged one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from recovery.contracts import StudyError
from recovery.contracts.validation import suggest_option
from recovery.study.expansion import limit_interpolations
from recovery.study.limits import create_depth_error, measure_config
from recovery.study.yaml_size import measure_yaml_file

PACKAGED_CONFIGS = Path(str(files("recovery.configs")))

Config = dict[str, Any]
ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | DictConfig


@dataclass(frozen=True)
class ConfigSource:
    """A config before composition.

    `directories` hold the user's modules, and `roots` are searched in order for config groups.
    """

    name: str
    config: Config
    directories: tuple[Path, ...]

    @property
    def roots(self) -> list[Path]:
        user_roots = [root for path in self.directories for root in (path, path / "configs")]
        return [*(root for root in user_roots if root.is_dir()), PACKAGED_CONFIGS]

    def list_options(self, group: str) -> list[str]:
        """Return the names of the configs in `group`."""
        return sorted({path.stem for root in self.roots for path in (root / group).glob("*.yaml")})


def locate_config(config: ConfigLike, group: str) -> ConfigSource:
    """Return the source of `config`, which is a mapping, a path, or a name in `group`."""
    default_source = ConfigSource(group, {}, (Path.cwd(),))
    if isinstance(config, Mapping):
        return ConfigSource(group, to_builtin(config), default_source.directories)

    path = Path(config)
    candidates = [path]
    if path.suffix not in (".yaml", ".yml"):
        candidates = [Path(f"{path}.yaml"), Path(f"{path}.yml")]
        candidates += [root / group / f"{path}.yaml" for root in default_source.roots]
        candidates += [path / f"{group}.yaml"]
    config_path = next(
        (candidate.resolve() for candidate in candidates if candidate.is_file()), None
    )
    if config_path is None:
        sibling_files = [str(file) for file in path.parent.glob("*.y*ml")]
        raise StudyError(
            f"There is no file or packaged {group} {str(config)!r}. "
            + suggest_option(config, [*default_source.list_options(group), *sibling_files])
        )
    if config_path.is_relative_to(PACKAGED_CONFIGS.resolve()):
        return ConfigSource(config_path.stem, read_yaml(config_path), default_source.directories)

    # A file in configs/study/ belongs to the project above those directories.
    directories = [config_path.parent]
    for name in (group, "configs"):
        if directories[-1].name == name:
            directories.append(directories[-1].parent)
    return ConfigSource(config_path.stem, read_yaml(config_path), tuple(directories))


def read_yaml(path: Path) -> Config:
    """Return the unresolved mapping in the YAML file `path`."""
    try:
        measure_yaml_file(path)
        config = OmegaConf.to_container(OmegaConf.load(path))
    except StudyError:
        raise
    except RecursionError:
        raise create_depth_error(str(path)) from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError) as error:
        raise StudyError(f"{path} is not valid YAML. Correct this:\n{error}") from None
    if not isinstance(config, dict) or not config:
        raise StudyError(f"{path} must hold keys and values. `recovery new` writes an example.")
    measure_config(config, str(path))
    return {str(key): value for key, value in config.items()}


def to_builtin(value: Any) -> Any:
    """Return `value` in the types that YAML has. A callable `_target_` becomes its dotted name."""
    measure_config(value, "The config")
    return _convert_value(value)


def _convert_value(value: Any) -> Any:
    if OmegaConf.is_config(value):
        if value._get_parent() is None:
            return OmegaConf.to_container(value)
        # A child node can refer to other nodes of its root, which is discarded.
        with limit_interpolations(OmegaConf.to_container(value._get_root())):
            container = OmegaConf.to_container(value, resolve=True)
        measure_config(container, "The resolved config")
        return container
    if isinstance(value, Mapping):
        return {
            _convert_value(key): _get_dotted_name(item)
            if key == "_target_" and callable(item)
            else _convert_value(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range):
        return [_convert_value(item) for item in value]
    if hasattr(value, "tolist"):
        return _convert_value(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise StudyError(
        f"A setting of type {type(value).__name__} cannot be stored with the results. Use numbers, "
        "text, lists and mappings, and load anything else inside the function."
    )


def _get_dotted_name(target: Any) -> str:
    name = getattr(target, "__qualname__", "<object>")
    if "<" in name or hasattr(target, "__self__"):
        raise StudyError(
            f"The _target_ {target!r} has no importable name. Define it with def or class at the "
            "top level of a module or script, and give its settings as other keys."
        )
    return f"{target.__module__}.{name}"
