"""`rlrobot.train` and `rlrobot.resume`."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rlrobot.agents.devices import find_device
from rlrobot.agents.registry import AGENTS, find_agent, get_agent_class
from rlrobot.core.errors import UsageError, match_name
from rlrobot.core.logging import logger
from rlrobot.core.machine import get_thread_count
from rlrobot.core.storage import copy_file, write_text
from rlrobot.core.temporary import create_temp_directory
from rlrobot.mdp.registry import NAMESPACE, Environment, find_environment
from rlrobot.runs import files, migration
from rlrobot.runs.ancestry import (
    find_parent_run,
    get_content_hash,
    get_parent_policy_path,
    record_ancestry,
)
from rlrobot.runs.config import Overrides, RunConfig, resolve_config
from rlrobot.runs.directory import (
    find_unused_directory,
    lock_directory,
    remove_incomplete_run,
    require_no_run,
)
from rlrobot.runs.hashing import hash_values
from rlrobot.runs.identity import hash_sources
from rlrobot.runs.run import CHECKPOINT, SETTINGS, Run, read_policy
from rlrobot.training.compile_memo import apply_memo
from rlrobot.training.runner import Runner
from rlrobot.training.saving import RunSaver
from rlrobot.training.session import UserCallbacks, check_callbacks, run_training


def train(
    env: Environment | Path,
    agent: str | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    terrain: str | Sequence[str] | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    set: Overrides = (),
    start_from: str | Path | Run | None = None,
    best: bool = False,
    out: str | Path | None = None,
    callbacks: UserCallbacks = (),
) -> Run:
    """Train an agent, and return its run. An argument left at None is taken from `config`.

    Args:
        env: A Gymnasium id, "module:Id", a robot's TOML file, or a function that returns a new
            `gymnasium.Env`.
        agent: A registered agent, or "module:name". The default is "sac".
        steps: The budget in environment steps, over all parallel environments.
        seconds: The budget in training time. The default is 90 s.
        seed: With `steps`, it fixes the result. The default is 0.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: The maximum number of threads. The default is one for each core.
        terrain: One or more of NAME, NAME:LEVEL, a heightmap or "curriculum".
        preset: "fast", the default, or "paper".
        config: A TOML file of settings.
        set: Settings that override `config`, as a mapping or a list of "KEY=VALUE".
        start_from: A run whose policy is fine-tuned.
        best: Fine-tune that run's best policy instead of its latest.
        out: The run directory. The default is a new one under runs/.
        callbacks: Functions that receive each log row as a dict, and return True to stop and save;
            or `Callback` objects.
    """
    callbacks = check_callbacks(callbacks)
    if out is not None:
        remove_incomplete_run(out := Path(out).expanduser())
        require_no_run(out)
    env = find_environment(env)
    arguments = {"agent": agent, "preset": preset, "seed": seed, "terrain": terrain, "steps": steps}
    arguments |= {"seconds": seconds, "start_from": _describe_parent(start_from, best)}  # type: ignore[dict-item]
    run_config = resolve_config(env, arguments, config, set, find_device(device).type)
    parent = run_config.start_from
    parent_policy = read_policy(get_parent_policy_path(parent)) if parent else None
    with ExitStack() as stack:
        # Training reads the copies that the run will keep, so that it resumes from the same files.
        temp_directory = stack.enter_context(create_temp_directory())
        copier = files.FileCopier(temp_directory)
        if run_config.is_walker:
            task_settings = files.replace_paths(run_config.task, copier)
            run_config = run_config.model_copy(update={"task": task_settings})
        env = run_config.env if isinstance(env, str) else env
        content_hash = hash_sources(env, run_config.task, get_agent_class(run_config.agent))
        run_config = apply_memo(run_config, content_hash)
        provenance = {"content_hash": content_hash}
        provenance |= record_ancestry(run_config.start_from, env, copier)
        runner = Runner(env, run_config, device, get_thread_count(threads))
        stack.callback(runner.close)
        if parent and parent_policy:
            if runner.task and (parent_run := find_parent_run(parent)):
                parent_run.require_same_interface(runner.task.get_export_metadata())
            runner.load_policy(parent_policy)
        directory = out or _find_default_directory(run_config)
        with lock_directory(directory):
            require_no_run(directory)
            saver = RunSaver(runner, directory, provenance)
            saver.save_checkpoint()  # first, because `remove_incomplete_run` recognizes it
            for path in temp_directory.glob(f"{files.FILES}/*"):
                copy_file(path, directory / files.FILES / path.name)
            saver.save()
            subject = f"{run_config.agent} on {run_config.env_name}"
            logger.info(f"Training {subject}, on {runner.device}, into {directory}")
            run_training(runner, saver, callbacks)
    return Run(directory)


def resume(
    run: str | Path | Run,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    env: Environment | None = None,
    agent: str | None = None,
    callbacks: UserCallbacks = (),
) -> Run:
    """Continue a stopped run, or extend a finished one, and return it.

    Args:
        run: A run directory.
        steps: The new total of environment steps.
        seconds: The new total of training time.
        device: As for `train`. It need not be the device that the run started on.
        threads: The maximum number of threads.
        env: The run's own environment, as "module:Id" or a function, if it is not registered.
        agent: The run's own agent, as "module:name", if it is not registered.
        callbacks: As for `train`.
    """
    run, callbacks = Run(run), check_callbacks(callbacks)
    if run.pretrained:
        raise UsageError(
            f"{run.name} has no checkpoint. To fine-tune its policy: "
            f"rlrobot train {run.settings.env} --start-from {run.name}"
        )
    uncompiled_steps = run.settings.uncompiled_steps or 0
    config = run.settings.model_copy(update={"uncompiled_steps": uncompiled_steps})
    if steps is not None or seconds is not None:
        config = RunConfig.parse(config.model_dump() | {"steps": steps, "seconds": seconds})
    env = run.resolve_env(env)
    _require_same_env_and_agent(run, env, agent)
    with migration.report_errors(run.path / SETTINGS, run.record["format"], "settings"):
        get_agent_class(config.agent).Settings.parse(config.learning)
    if not (run.path / CHECKPOINT).exists():
        raise UsageError(
            f"{run.path} has no {CHECKPOINT}. To fine-tune its policy, use --start-from."
        )
    with (
        lock_directory(run.path),
        closing(Runner(env, config, device, get_thread_count(threads))) as runner,
    ):
        saver = RunSaver(runner, run.path, _update_provenance(run, env))
        saver.load_checkpoint()
        if runner.budget_fraction >= 1:
            logger.info(
                f"{run.path} already has {runner.steps:,} steps, in {runner.seconds:,.0f} s. "
                "To extend it, give a higher --steps or --seconds."
            )
            if run.record["finished"]:
                return run
        else:
            logger.info(f"Resuming {run.path} from step {runner.steps:,}, on {runner.device}")
            write_text(run.path / SETTINGS, config.to_toml())  # so that the budget survives a kill
        run_training(runner, saver, callbacks)
    return Run(run.path)


def _find_default_directory(config: RunConfig) -> Path:
    env_name = config.env_name.removeprefix(NAMESPACE).removesuffix(".toml")
    stem = re.sub(r"\W+", "-", env_name).strip("-")
    return find_unused_directory(f"{stem}-{config.agent}-seed{config.seed}")


def _describe_parent(start_from: str | Path | Run | None, best: bool) -> str | None:
    """Return `start_from` as the settings record it: a run, or the file of its best policy."""
    if start_from is None:
        return None
    run = Run(start_from, best)
    if run.pretrained:
        return run.name
    return str(run.policy_path if run.best else run.path)


def _require_same_env_and_agent(run: Run, env: Environment, agent: str | None) -> None:
    """Another environment or agent would train under the name of the one in the run's settings."""
    config = run.settings
    agent_name = find_agent(agent) if agent else match_name(config.agent, AGENTS)
    if agent_name is None:
        raise UsageError(
            f"{run.path} was trained with the agent {config.agent}, which is not registered here. "
            f"Name it again with --agent MODULE:{config.agent}."
        )
    env_name = env if isinstance(env, str) and not config.env.startswith("<") else config.env
    if (env_name, agent_name) != (config.env, config.agent):
        raise UsageError(
            f"{run.path} trains {config.agent} on {config.env}, not {agent_name} on {env_name}. "
            "To fine-tune its policy elsewhere, use rlrobot train --start-from."
        )


def _update_provenance(run: Run, env: Environment) -> dict[str, object]:
    """A run whose code changed in mid-training is unlike any run that had only one version."""
    names = "content_hash", "resumed_content_hash", "ancestors", "parent_policy_hash"
    provenance = {name: run.record[name] for name in names if name in run.record}
    current = hash_sources(env, run.settings.task, get_agent_class(run.settings.agent))
    previous = provenance.get("resumed_content_hash") or provenance.get("content_hash")
    if previous not in (None, current):
        logger.info(
            "The code or files of the environment or agent differ from when the run last trained."
        )
        combined = hash_values(get_content_hash(run), current)
        provenance |= {"content_hash": combined, "resumed_content_hash": current}
    return provenance
