"""The command line. Each command is a thin call of the Python function of the same name."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, NamedTuple, TextIO

from cyclopts import App, CycloptsError, Parameter

import rlrobot
from rlrobot.core.logging import ignore_output_errors, logger, redirect_to_null

FAILED_JOBS_STATUS = 1
USAGE_STATUS = 2
INTERRUPTED_STATUS = 130

app = App(
    name="rlrobot",
    help=rlrobot.__doc__,
    version=rlrobot.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), json_list=False),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
Repeated = list[str] | None
Signed = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


class Output(NamedTuple):
    """What a command prints to standard output, and its exit status."""

    text: str
    status: int = 0


@app.command(sort_key=0)
def demo(*, out: Path | None = None, seconds: float = 45) -> None:
    """Train a quadruped, evaluate it on unseen terrain and record videos.

    Args:
        out: The run directory. By default a new one under runs/.
        seconds: Training time.
    """
    rlrobot.demo(out, seconds=seconds)


@app.command(name="list", sort_key=1)
def list_names() -> Output:
    """List the environments, agents, terrains and pretrained policies."""
    lines = []
    for heading, entries in rlrobot.list().items():
        lines += [heading.capitalize(), *(f"  {name:<28}{entries[name]}" for name in entries)]
    return Output("\n".join(lines))


@app.command(sort_key=2)
def settings(
    env: str,
    /,
    *,
    agent: str | None = None,
    preset: str | None = None,
    device: str = "auto",
    terrain: Repeated = None,
    config: Path | None = None,
    set: Repeated = None,
) -> Output:
    """Print the settings that train would use, as commented TOML for its --config.

    Args:
        env: As for train.
        agent: The default is sac.
        preset: fast, the default, or paper.
        device: auto, cpu, cuda or cuda:N. The fast preset has other sizes on a GPU.
        terrain: As for train.
        config: A TOML file of settings to start from.
        set: KEY=VALUE for one setting. It may be repeated.
    """
    text = rlrobot.settings(
        env, agent, preset=preset, device=device, terrain=terrain, config=config, set=set or ()
    )
    return Output(text.rstrip())


@app.command(sort_key=3)
def train(
    env: str,
    /,
    *,
    agent: str | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    terrain: Repeated = None,
    preset: str | None = None,
    config: Path | None = None,
    set: Repeated = None,
    start_from: str | None = None,
    best: bool = False,
    out: Path | None = None,
) -> Output:
    """Train an agent, and print the path of its run directory.

    Args:
        env: A built-in id such as Quadruped-v0, any Gymnasium id, module:Id, or a robot's .toml.
        agent: One of those in `rlrobot list`, or module:name for your own. The default is sac.
        steps: Train for this many environment steps.
        seconds: Train for this long, not counting start-up and compilation. The default is 90.
        seed: With a step budget it fixes the result. The default is 0.
        device: auto, cpu, cuda or cuda:N.
        threads: The maximum number of threads. The default is one for each core.
        terrain: NAME or NAME:LEVEL to train on, instead of flat. Repeat it for a mix. Or
            curriculum, or curriculum:NAME,NAME to choose its terrains.
        preset: fast, the default, or paper.
        config: A TOML file of settings, such as another run's settings.toml.
        set: KEY=VALUE for one setting. It may be repeated.
        start_from: A run whose policy is fine-tuned.
        best: Start from that run's best policy instead of its latest.
        out: The run directory. By default a new one under runs/.
    """
    run = rlrobot.train(
        env,
        agent,
        steps=steps,
        seconds=seconds,
        seed=seed,
        device=device,
        threads=threads,
        terrain=terrain,
        preset=preset,
        config=config,
        set=set or (),
        start_from=start_from,
        best=best,
        out=out,
    )
    return Output(str(run.path))


@app.command(sort_key=4)
def resume(
    run: str,
    /,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    env: str | None = None,
    agent: str | None = None,
) -> Output:
    """Continue a stopped run, or extend a finished one.

    Args:
        run: A run directory.
        steps: The new total of environment steps.
        seconds: The new total of training time.
        device: auto, cpu, cuda or cuda:N. It need not be the one that the run began on.
        threads: The maximum number of threads.
        env: module:Id, if the run's environment is your own.
        agent: module:name, if the run's agent is your own.
    """
    resumed = rlrobot.resume(
        run, steps=steps, seconds=seconds, device=device, threads=threads, env=env, agent=agent
    )
    return Output(str(resumed.path))


@app.command(sort_key=5)
def evaluate(
    run: str,
    /,
    *,
    terrain: Repeated = None,
    episodes: int = 50,
    seed: int = 0,
    best: bool = False,
    trajectories: bool = False,
    threads: int | None = None,
    env: str | None = None,
    set: Repeated = None,
    command: Signed = None,
    out: Path | None = None,
    full: bool = False,
    json: bool = False,
) -> Output:
    """Evaluate a policy, print a table, and save it as JSON and CSV.

    Args:
        run: A run directory, pretrained:NAME or an .onnx file.
        terrain: NAME for all its levels, NAME:LEVEL, commands, unseen or all. It may be repeated.
            The default is what the run was trained on. The door and carts have physics instead.
        episodes: Episodes for each level.
        seed: Seeds the initial poses and the terrain.
        best: Use the run's best policy instead of its latest.
        trajectories: Also save the joints, torques and contacts at every step.
        threads: The maximum number of threads. The results do not depend on it.
        env: The environment, as for train, if it is your own or the policy does not record one.
        set: KEY=VALUE for a task setting, such as latency_s=0.04. It may be repeated.
        command: VX,VY,YAW in m/s and rad/s, instead of the course's command.
        out: The directory to save in. By default one under the run's evaluations/.
        full: Print a row for each level instead of one for each terrain.
        json: Print JSON instead of a table.
    """
    results = rlrobot.evaluate(
        run,
        terrain,
        episodes=episodes,
        seed=seed,
        best=best,
        trajectories=trajectories,
        threads=threads,
        env=env,
        set=set or (),
        command=command,
        out=out,
    )
    return Output(results.to_json() if json else str(results.to_table(full)))


@app.command(sort_key=6)
def render(
    run: list[str],
    /,
    *,
    out: Path,
    terrain: Repeated = None,
    seconds: float | None = None,
    size: str = "640x480",
    view: str | None = None,
    command: Signed = None,
    overlay: Annotated[bool, Parameter(negative="--no-overlay")] = True,
    episode: int = 0,
    first_failure: bool = False,
    seed: int = 0,
    best: bool = False,
    env: str | None = None,
    set: Repeated = None,
) -> Output:
    """Record a video of a policy. It needs no display.

    Args:
        run: A run directory, pretrained:NAME or an .onnx file. Several make a grid.
        out: The .mp4 or .gif file to write.
        terrain: NAME:LEVEL, NAME or unseen. Several make a grid.
        seconds: The clip's length. The default is one episode.
        size: WIDTHxHEIGHT in pixels.
        view: side, the default, or front, chase or fixed.
        command: VX,VY,YAW in m/s and rad/s, for a walker to follow.
        overlay: Show the terrain, the time and the speed.
        episode: Which episode of the evaluation with this seed to show, counted from 0.
        first_failure: Show the first episode that fails. For NAME, it is just above the limit.
        seed: Seeds the initial pose and the terrain.
        best: Use the run's best policy instead of its latest.
        env: The environment, as for train, if it is your own or the policy does not record one.
        set: KEY=VALUE for a task setting, such as latency_s=0.04. It may be repeated.
    """
    path = rlrobot.render(
        run,
        terrain,
        out=out,
        seconds=seconds,
        size=size,
        view=view,
        command=command,
        overlay=overlay,
        episode=episode,
        first_failure=first_failure,
        seed=seed,
        best=best,
        env=env,
        set=set or (),
    )
    return Output(str(path))


@app.command(sort_key=7)
def view(
    run: str,
    /,
    *,
    terrain: str | None = None,
    command: Signed = None,
    seconds: float | None = None,
    seed: int = 0,
    best: bool = False,
    env: str | None = None,
    set: Repeated = None,
) -> Output:
    """Run a policy in real time in MuJoCo's viewer. The arrow keys steer a walker.

    On macOS, start it as: mjpython -m rlrobot view RUN

    Args:
        run: A run directory, pretrained:NAME or an .onnx file.
        terrain: NAME:LEVEL or NAME.
        command: A walker's initial VX,VY,YAW, in m/s and rad/s.
        seconds: Close the window after this long.
        seed: Seeds the initial pose and the terrain.
        best: Use the run's best policy instead of its latest.
        env: The environment, as for train, if it is your own or the policy does not record one.
        set: KEY=VALUE for a task setting, such as latency_s=0.04. It may be repeated.
    """
    rlrobot.view(
        run, terrain, command=command, seconds=seconds, seed=seed, best=best, env=env, set=set or ()
    )
    return Output("")


@app.command(sort_key=8)
def report(
    run: list[str],
    /,
    *,
    out: Path,
    terrain: Repeated = None,
    episodes: int = 50,
    seed: int = 0,
    plots: Path | None = None,
    plot_format: str = "svg",
    clips: Annotated[bool, Parameter(negative="--no-clips")] = True,
    best: bool = False,
    env: str | None = None,
    set: Repeated = None,
) -> Output:
    """Write one HTML file about a run, or comparing several, that works offline.

    Args:
        run: Run directories, pretrained:NAME or .onnx files.
        out: The .html file to write.
        terrain: As for evaluate. The default is all.
        episodes: Episodes for each level. An identical saved evaluation is reused.
        seed: Seeds the initial poses and the terrain.
        plots: A directory in which to also save each plot as a vector file.
        plot_format: svg or pdf.
        clips: Include videos.
        best: Use each run's best policy instead of its latest.
        env: The environment, as for train, if it is your own or the policy does not record one.
        set: KEY=VALUE for a task setting, such as latency_s=0.04. It may be repeated.
    """
    path = rlrobot.report(
        run,
        terrain,
        out=out,
        episodes=episodes,
        seed=seed,
        clips=clips,
        best=best,
        env=env,
        set=set or (),
        plots=plots,
        plot_format=plot_format,
    )
    return Output(str(path))


@app.command(sort_key=9)
def export(run: str, /, *, out: Path, best: bool = False) -> Output:
    """Write a run's policy as ONNX.

    Args:
        run: A run directory, or pretrained:NAME.
        out: The .onnx file to write.
        best: Use the run's best policy instead of its latest.
    """
    return Output(str(rlrobot.export(run, out, best=best)))


@app.command(sort_key=10)
def import_robot(file: Path, /, *, out: Path, force: bool = False) -> Output:
    """Describe an MJCF or URDF robot, so that `rlrobot train` can train it to walk.

    Args:
        file: The robot's .xml or .urdf file. It is never changed.
        out: The .toml file to write. A repaired model and an image are written beside it.
        force: Replace those files if they exist.
    """
    return Output(str(rlrobot.import_robot(file, out, force=force)))


@app.command(sort_key=11)
def sweep(
    file: Path, /, *, ray: str | None = None, out: Path | None = None, workers: int | None = None
) -> Output:
    """Train, evaluate and compare every combination in a TOML file, or tune over its ranges.

    Started again, it skips what is finished and resumes what is not.

    Args:
        file: The sweep's .toml file.
        ray: The address of a Ray cluster to run on, instead of this machine.
        out: The sweep's directory. By default runs/ and the file's name.
        workers: Parallel jobs on this machine. By default as many as its cores allow.
    """
    result = rlrobot.sweep(file, ray=ray, out=out, workers=workers)
    for name, cause in result.failures.items():
        logger.info(f"rlrobot: {name} failed: {cause}")
    paths = filter(None, [*result.best_settings, result.csv, result.report])
    return Output("\n".join(map(str, paths)), FAILED_JOBS_STATUS if result.failures else 0)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit status."""
    # As under `python -m`, so that module:Id finds a file in the working directory.
    sys.path.append(str(Path.cwd()))
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        if command.__annotations__.get("return") is not Output:  # help, the version and the demo
            with ignore_output_errors():
                command(*bound.args, **bound.kwargs)
                print(end="", flush=True)
            return 0
        # What an environment prints goes to standard error, so that standard output stays data.
        data_stream = _detach_stdout() if arguments is None else sys.stdout
        with redirect_stdout(sys.stderr), ignore_output_errors():
            output: Output = command(*bound.args, **bound.kwargs)
        _print_data(output.text, data_stream)
        return output.status
    except (CycloptsError, rlrobot.UsageError) as error:
        logger.info(" ".join(["rlrobot:", str(error), *getattr(error, "__notes__", ())]))
        return USAGE_STATUS
    except KeyboardInterrupt:
        logger.info("rlrobot: interrupted")
        return INTERRUPTED_STATUS


def _detach_stdout() -> TextIO:
    """Return the real standard output, and point descriptor 1, which C code writes to, at 2."""
    if not (sys.__stdout__ and sys.stderr and sys.stdout == sys.__stdout__):
        return sys.stdout
    stream = os.fdopen(os.dup(1), "w", encoding=sys.__stdout__.encoding, errors="surrogateescape")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def _print_data(text: str, stream: TextIO | None) -> None:
    if not (text and stream):
        return
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        redirect_to_null(stream)
        if not isinstance(error, BrokenPipeError):  # a reader may stop early, as `head` does
            raise rlrobot.UsageError(f"Cannot write standard output: {error.strerror}.") from None
