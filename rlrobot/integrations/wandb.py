"""Sends the training log to Weights & Biases."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlrobot.core.errors import UsageError, describe_error, make_unknown_name_error
from rlrobot.core.logging import logger
from rlrobot.core.storage import encode_json, write_text
from rlrobot.runs.run import resolve_inside
from rlrobot.training.runner import Callback, Runner

# In the run directory. It holds `IDENTITY_KEYS`, which identify the W&B run to continue.
IDENTITY_FILE = "wandb.json"
IDENTITY_KEYS = "id", "project", "entity"
DEFAULT_PROJECT = "rlrobot"
STEP_METRIC = "steps"
# Console capture would upload each redraw of the progress bar. Without a timeout in seconds,
# `finish` blocks until the network returns.
DEFAULT_SETTINGS = {"console": "off", "finish_timeout": 60}


class WandbCallback(Callback):
    """Logs each row of the training log to a W&B run, which `rlrobot.resume` continues.

    Args:
        init_arguments: Arguments of `wandb.init`, such as `project`, `name`, `tags` and `mode`.
            The entries of `config` are added to the run's settings.

    Attributes:
        run: The `wandb.Run` during training, and otherwise None.
    """

    def __init__(self, **init_arguments: Any) -> None:
        try:
            import wandb
        except ImportError:
            raise UsageError("WandbCallback needs the wandb package: pip install wandb") from None
        valid_names = inspect.signature(wandb.init).parameters
        for name in init_arguments.keys() - valid_names:
            raise make_unknown_name_error("wandb.init argument", name, valid_names)
        self._init_arguments = init_arguments
        self._has_failed = False
        self.run: Any = None

    def on_training_start(self, runner: Runner) -> None:
        import wandb

        assert runner.run_directory
        identity_path = resolve_inside(runner.run_directory, IDENTITY_FILE)
        arguments = self._get_init_arguments(runner, _read_identity(identity_path))
        with runner.pause_clock():
            try:
                if not (arguments.get("project") or wandb.setup().settings.project):
                    arguments["project"] = DEFAULT_PROJECT
                self.run, self._has_failed = wandb.init(**arguments), False
                # A custom x axis, because W&B drops rows whose own step decreases, as `steps`
                # does when a killed run resumes from its last checkpoint.
                self.run.define_metric("*", step_metric=STEP_METRIC)
            except Exception as error:
                raise UsageError(f"Cannot start the W&B run. {describe_error(error)}") from error
            identity = {key: getattr(self.run, key) or None for key in IDENTITY_KEYS}
            write_text(identity_path, encode_json(identity))

    def on_log(self, runner: Runner, row: dict[str, float]) -> None:
        with self._report_failure():
            self.run.log(row)

    def on_training_end(self, runner: Runner) -> None:
        self._finish_run(exit_code=0)

    def on_training_error(self, runner: Runner, error: BaseException) -> None:
        self._finish_run(exit_code=1)

    def _get_init_arguments(self, runner: Runner, identity: Mapping[str, str]) -> dict[str, Any]:
        assert runner.run_directory
        defaults = {
            "name": None if identity else runner.run_directory.resolve().name,
            "dir": runner.run_directory.absolute(),  # the W&B service has its own working directory
            "resume": "allow" if identity else None,
            "reinit": "create_new",
            "allow_val_change": True,  # `resume` may change the budget
        }
        arguments = {**defaults, **identity, **self._init_arguments}
        config = runner.config.model_dump() | {"task": runner.config.get_portable_task()}
        for key, base in (("config", config), ("settings", DEFAULT_SETTINGS)):
            if isinstance(overrides := arguments.get(key) or {}, Mapping):
                arguments[key] = {**base, **overrides}
        return arguments

    def _finish_run(self, exit_code: int) -> None:
        run, self.run = self.run, None
        if run is not None:
            with self._report_failure():
                run.finish(exit_code)

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                logger.warning(
                    f"Logging to W&B failed, which does not affect training or progress.csv. "
                    f"{describe_error(error)}"
                )
            self._has_failed = True


def _read_identity(path: Path) -> dict[str, str]:
    """Return the `wandb.init` arguments that identify the run, or none if `path` is absent."""
    try:
        identity = json.loads(path.read_bytes())
        return {key: identity[key] for key in IDENTITY_KEYS if identity[key]}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"Cannot read {path} ({type(error).__name__}: {error}). "
            "Delete it to start a new W&B run."
        ) from None
