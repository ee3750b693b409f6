"""`rlrobot.report`: builds the HTML page from evaluated runs."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import format_number
from rlrobot.core.settings import to_tuple
from rlrobot.core.storage import write_text
from rlrobot.core.version import VERSION
from rlrobot.evaluation.evaluate import PolicyEvaluator
from rlrobot.evaluation.results import EvalResult
from rlrobot.evaluation.sources import PolicyReference, PolicySource, list_references, open_policy
from rlrobot.evaluation.tables import list_labels
from rlrobot.mdp.registry import Environment
from rlrobot.mdp.suite import ALL, TerrainSpecs
from rlrobot.rendering.gl import select_backend
from rlrobot.reporting import locomotion_plots, media
from rlrobot.reporting.command_tracking import COMMAND_DURATION_S, record_command_tracking
from rlrobot.reporting.comparison import MIN_RELIABLE_SEEDS, compare_groups, list_shared_sweeps
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.figures import Plot
from rlrobot.reporting.groups import RunGroup, group_runs
from rlrobot.reporting.limits import LimitRow, list_limit_rows
from rlrobot.reporting.plot_files import PlotWriter
from rlrobot.reporting.plots import plot_curves, plot_estimates, plot_success
from rlrobot.reporting.state_maps import plot_state_maps
from rlrobot.reporting.styles import SeriesStyle, assign_styles
from rlrobot.runs.config import Overrides
from rlrobot.terrain import course
from rlrobot.terrain.conditions import DifficultySweep

MAX_GROUPS_WITH_MEDIA = 6  # groups that get a clip and a legged robot's plots
MAX_GROUPS_WITH_MAPS = 12
# The title, the log's x and y columns, and the y label of each learning curve.
LEARNING_CURVES = (
    ("Training return", "steps", "return", "Return"),
    ("Evaluation return", "eval/steps", "eval/return", "Return"),
    ("Evaluation success rate", "eval/steps", "eval/success_rate", "Success rate"),
    ("Training return against seconds", "seconds", "return", "Return"),
)

Policies = PolicyReference | Sequence[PolicyReference]


@dataclass
class Section:
    """The part of a report about one environment."""

    env: str
    groups: list[RunGroup]
    # For each group, its runs' results on one condition, shared by all groups if possible.
    summaries: list[list[EvalResult]]
    # The difficulty sweeps and conditions that are excluded from the comparison.
    excluded_labels: list[str]
    limits: list[LimitRow]
    clips: list[media.Clip]
    success_plots: list[Plot]
    learning_plots: list[Plot]
    reward_term_plots: list[Plot]
    contact_plots: list[Plot]
    # For each group, its velocity tracking and motor use.
    tracking_plots: list[list[Plot]]
    # For each of the task's state slices, the maps of each group.
    map_plots: list[list[Plot]]

    @property
    def groups_without_evaluation(self) -> list[RunGroup]:
        """The groups whose logs have no periodic evaluation."""
        return [
            group
            for group in self.groups
            if not any("eval/return" in entry.log for entry in group.entries)
        ]

    def list_plots(self) -> list[Plot]:
        """Return every plot of the section."""
        curves = self.success_plots, self.learning_plots, self.reward_term_plots
        rows = *curves, self.contact_plots, *self.tracking_plots, *self.map_plots
        return [plot for row in rows for plot in row]


def report(
    run: Policies | Mapping[str, Policies],
    terrain: TerrainSpecs = None,
    *,
    out: str | Path,
    episodes: int = course.EPISODES,
    seed: int = 0,
    clips: bool = True,
    best: bool = False,
    env: Environment | None = None,
    set: Overrides = (),
    plots: str | Path | None = None,
    plot_format: str = "svg",
) -> Path:
    """Write a self-contained HTML report about one policy, or comparing several.

    Saved evaluations are reused. Runs that differ only in their seed are grouped.

    Args:
        run: One or more policies, as for `evaluate`. Or a dict from each group's label to its
            policy, or to the list of its seeds' policies.
        terrain: The conditions to evaluate on, as for `evaluate`. The default is "all".
        out: The .html file to write.
        episodes: The number of episodes for each condition.
        seed: The seed of the initial states and of random terrain.
        clips: Whether to embed videos.
        best: Whether to use each run's best policy instead of its latest.
        env: The environment, as for `evaluate`.
        set: Task settings, as for `evaluate`.
        plots: A directory in which to also save each plot, with its own title and legend.
        plot_format: The format of those files, "svg" or "pdf".

    Returns:
        The path of the report.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report's file name must end in .html, not {out.name!r}.")
    plot_writer = PlotWriter.create(plots, plot_format)
    references_by_label: Mapping[Any, Policies] = run if isinstance(run, Mapping) else {None: run}
    sources: dict[tuple[str | None, object], PolicySource] = {}
    with select_backend() if clips else nullcontext():  # an environment's import may need it
        for key in list_references(list(references_by_label)):
            for reference in list_references(references_by_label[key]):
                source = open_policy(reference, best, env, set)
                identity = source.run.policy_path.resolve() if source.run else source.policy_hash
                sources[None if key is None else str(key), (identity, *source.off_course)] = source
        evaluators = [PolicyEvaluator(source, episodes, seed) for source in sources.values()]
    specs = to_tuple(terrain or ALL)
    # Before any evaluation, so that an invalid terrain fails fast.
    sweeps = [evaluator.suite.select_sweeps(specs) for evaluator in evaluators]
    entries = [
        EvaluatedRun(evaluator, evaluator.load_or_run(run_sweeps, specs), run_sweeps, label=label)
        for (label, _), evaluator, run_sweeps in zip(sources, evaluators, sweeps, strict=True)
    ]
    write_page(out, entries, media.ClipRecorder() if clips else None, plot_writer=plot_writer)
    return out


def write_page(
    out: Path,
    entries: Sequence[EvaluatedRun],
    clip_recorder: media.ClipRecorder | None,
    failures: Mapping[str, str] | None = None,
    plot_writer: PlotWriter | None = None,
) -> None:
    """Write the report about `entries` to `out`, with videos if there is a `clip_recorder`.

    `failures` maps the name of each missing run to its error message. A `plot_writer` also saves
    each plot as a file.
    """
    environments = group_runs(entries)
    styles = assign_styles([group.label for groups in environments.values() for group in groups])
    sections = [
        _build_section(name, groups, styles, clip_recorder) for name, groups in environments.items()
    ]
    comparison = compare_groups(environments)
    comparison_plot = comparison and plot_estimates(
        "Interquartile mean", comparison.interquartile_means, styles
    )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlrobot.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["quoted"] = shlex.quote
    templates.filters["labels"] = list_labels
    templates.filters["number"] = format_number
    page = templates.get_template("page.html").render(
        title=entries[0].source.name if len(entries) == 1 else f"{len(entries)} policies compared",
        version=VERSION,
        sections=sections,
        styles=styles,
        comparison=comparison,
        comparison_plot=comparison_plot,
        command_duration_s=COMMAND_DURATION_S,
        min_reliable_seeds=MIN_RELIABLE_SEEDS,
        errors=clip_recorder.errors if clip_recorder else (),
        failures=failures or {},
    )
    write_text(out, page)
    if plot_writer:
        named_plots = [(section.env, plot) for section in sections for plot in section.list_plots()]
        plot_writer.write_plots(named_plots + ([("", comparison_plot)] if comparison_plot else []))


def _get_summary(entry: EvaluatedRun, shared_labels: Sequence[str]) -> EvalResult:
    sweeps = {sweep.label: sweep for sweep in entry.sweeps}
    condition = (sweeps[shared_labels[0]] if shared_labels else entry.sweeps[0]).conditions[0]
    return next(result for result in entry.results if result.condition == condition)


def _build_section(
    name: str,
    groups: list[RunGroup],
    styles: Mapping[str, SeriesStyle],
    clip_recorder: media.ClipRecorder | None,
) -> Section:
    entries = [entry for group in groups for entry in group.entries]
    sweeps: dict[str, DifficultySweep] = {}
    for sweep in (sweep for entry in entries for sweep in entry.sweeps if sweep.name):
        key = str(sweep.name)
        sweeps[key] = max(sweeps.get(key, sweep), sweep, key=lambda item: len(item.conditions))
    columns = dict.fromkeys(column for entry in entries for column in entry.log)

    def plot_columns(prefix: str, title: str, y_label: str) -> list[Plot]:
        return [
            plot_curves(
                title.format(column.removeprefix(prefix)), groups, styles, "steps", column, y_label
            )
            for column in columns
            if column.startswith(prefix)
            and any(entry.log[column].any() for entry in entries if column in entry.log)
        ]

    clips, contact_plots, tracking_plots = [], [], []
    for group in groups[:MAX_GROUPS_WITH_MEDIA]:
        first, style = group.entries[0], styles[group.label]
        if clip_recorder:
            clips += clip_recorder.record_clips(first, group.label, include_limits=len(groups) == 1)
        if trajectory := media.record_gait(first):
            contact_plots.append(locomotion_plots.plot_contacts(trajectory, style))
        if tracking := record_command_tracking(first):
            tracking_plots.append(
                [
                    locomotion_plots.plot_velocity(tracking, style),
                    locomotion_plots.plot_torque_speed(tracking, style),
                    locomotion_plots.plot_joint_use(tracking, style),
                ]
            )
    learning_plots = [
        plot_curves(title, groups, styles, x_column, y_column, y_label)
        for title, x_column, y_column, y_label in LEARNING_CURVES
        if y_column in columns
    ]
    shared_labels = list_shared_sweeps(entries)
    labels = dict.fromkeys(label for entry in entries for label in entry.eval_hashes)
    return Section(
        name,
        groups,
        [[_get_summary(entry, shared_labels) for entry in group.entries] for group in groups],
        [label or "the training conditions" for label in labels if label not in shared_labels],
        list_limit_rows(list(sweeps.values()), groups),
        clips,
        [plot_success(sweep, groups, styles) for sweep in sweeps.values()],
        learning_plots + plot_columns("level/", "Curriculum level on {}", "Mean level"),
        plot_columns("reward/", "{}", "Reward per step"),
        contact_plots,
        tracking_plots,
        plot_state_maps(groups[:MAX_GROUPS_WITH_MAPS], styles),
    )
