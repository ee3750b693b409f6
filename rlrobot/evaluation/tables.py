"""Evaluation results as tables, for a terminal or a notebook."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console, Group
from rich.text import Text

from rlrobot.core.logging import format_number

if TYPE_CHECKING:
    from rlrobot.evaluation.results import EvalResult, EvalResults

# The heading and format of each printed metric. The files contain all metrics.
PRINTED_METRICS = {
    "distance_m": ("Distance", "{:.1f} m"),
    "fell": ("Falls", "{:.0%}"),
    "speed_error_m_s": ("Speed error", "{:.2f} m/s"),
    "heading_drift_deg": ("Drift", "{:.0f} deg"),
    "cost_of_transport": ("CoT", "{:.2f}"),
    "within_half_degree": ("Within 0.5 deg", "{:.0%}"),
    "error_deg": ("Mean error", "{:.3f} deg"),
}
# Printed as medians, since one episode with almost no distance would dominate the mean.
MEDIAN_METRICS = {"cost_of_transport"}
SEEN_LABELS = {True: "yes", False: "no", None: "unknown"}
FAILURES = "Failures"
TEXT_COLUMNS = {"Terrain", "Limit", "Failed at", "Main cause", FAILURES}
TEXT_WIDTH = 250

Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    """A title, rows of cells by heading, and notes. `sections` are separated by blank lines."""

    title: str
    sections: list[list[Row]]
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        """The rows of all sections."""
        return [row for section in self.sections for row in section]

    @property
    def headings(self) -> list[str]:
        """The headings of all rows, with the failures last."""
        rows = sorted(self.rows, key=len, reverse=True)
        return sorted(dict.fromkeys(key for row in rows for key in row), key=FAILURES.__eq__)

    def __rich__(self) -> Group:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in (headings := self.headings):
            table.add_column(heading, justify="left" if heading in TEXT_COLUMNS else "right")
        for section in self.sections:
            for row in section:
                table.add_row(*(Text(row.get(heading, "")) for heading in headings))
            table.add_section()
        return Group(Text(self.title), table, *map(Text, self.notes))

    def __str__(self) -> str:
        console = Console(width=TEXT_WIDTH, color_system=None, force_jupyter=False)
        with console.capture() as capture:
            console.print(self)
        return "\n".join(line.rstrip() for line in capture.get().splitlines())

    def _repr_html_(self) -> str:
        def format_row(tag: str, row: Mapping[str, str]) -> str:
            cells = (
                f'<{tag} style="text-align: {"left" if heading in TEXT_COLUMNS else "right"}">'
                f"{escape(row.get(heading, ''))}</{tag}>"
                for heading in headings
            )
            return f"<tr>{''.join(cells)}</tr>"

        headings = self.headings
        header = format_row("th", dict(zip(headings, headings, strict=True)))
        body = "".join(format_row("td", row) for row in self.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        # These classes keep a notebook from typesetting text between dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.title)}</p>'
            f"<table><thead>{header}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )


def make_table(results: "EvalResults", full: bool) -> Table:
    """Return a row for each condition if `full` or if no limit was sought, else for each sweep."""
    title = f"{results.agent} on {results.env}: {results.results[0].episodes} episodes"
    title += f", course {results.course}" if results.course else ""
    notes = list_labels(results) + [f"Warning: {warning}" for warning in results.warnings]
    if results.ladders and results.sweeps and not full:
        has_skipped = not all(limit.whole for limit in results.ladders.values())
        footnotes = ["* Easier levels were skipped, because training had them."] * has_skipped
        return Table(title, [list(_summarize(results))], footnotes + notes)
    groups = groupby(results, lambda result: str(result.terrain).partition(":")[0])
    sections = [[format_cells(result) for result in group] for _, group in groups]
    limit_lines = [f"Limit on {name}: {limit}" for name, limit in results.ladders.items()]
    limit_lines += [
        f"Test {name}: {_format_pass_status(value)}" for name, value in results.tests.items()
    ]
    return Table(f"{title}, 95% intervals", sections, limit_lines + notes)


def format_cells(result: "EvalResult") -> Row:
    """Return the cells of the row of `result` in the full table, by heading."""
    cells: Row = {}
    if result.terrain:
        cells |= {"Terrain": str(result.condition), "Seen": SEEN_LABELS[result.seen]}
    success_heading = "Success, last step" if result.success_any_step_ci else "Success"
    for heading, rate, interval in (
        (success_heading, result.success, result.success_ci),
        ("Success, any step", result.success_any_step, result.success_any_step_ci),
    ):
        if interval:
            cells[heading] = f"{rate:4.0%} [{100 * interval[0]:3.0f}, {100 * interval[1]:3.0f}]"
    cells["Return"] = format_number(result.return_mean)
    if result.return_ci:
        cells["Return"] += " [{}, {}]".format(*map(format_number, result.return_ci))
    for name, (heading, template) in PRINTED_METRICS.items():
        values = result.medians if name in MEDIAN_METRICS else result.measures
        if name in values:
            cells[heading] = template.format(values[name])
    if result.failure_reasons:
        cells[FAILURES] = format_reasons(result.failure_reasons)
    return cells


def format_reasons(counts: Mapping[str, int]) -> str:
    """Return the episode `counts` by failure reason as text, such as "tilted 7, left_lane 2"."""
    return ", ".join(f"{reason} {count}" for reason, count in counts.items())


def list_labels(results: "EvalResults") -> list[str]:
    """Return the sentences that qualify `results`: any overrides, and how the policy trained."""
    notes = []
    if results.off_course:
        notes.append(f"Off the standard course, with {' '.join(results.off_course)}.")
    if results.training or results.terrain_proxies:
        proxies = " and ".join(results.terrain_proxies)
        suffix = f", with {proxies} to imitate terrain" if proxies else ""
        notes.append(f"{(results.training or 'trained').capitalize()}{suffix}.")
    return notes


def _summarize(results: "EvalResults") -> Iterator[Row]:
    by_condition = {str(result.condition): result for result in results}
    for label, names in results.sweeps.items():
        evaluated = [by_condition[name] for name in names if name in by_condition]
        failed = [result for result in evaluated if not result.passed]
        row = {"Terrain": label or "as trained", "Limit": _format_pass_status(not failed)}
        if limit := results.ladders.get(label):
            row["Limit"], failed = limit.format_briefly(), failed[:1]
        # A limit is as seen as its own level, or as the first level if none was passed.
        reached = [result for result in evaluated if limit and result.level == limit.level]
        row["Seen"] = SEEN_LABELS[(reached or evaluated)[0].seen]
        if failed:
            worst = min(failed, key=lambda result: result.success or 0)
            others = f" +{len(failed) - 1}" if failed[1:] else ""
            level = f"{worst.level:g}" if limit else str(worst.terrain or "").partition(":")[2]
            row |= {"Failed at": level + others, "Success": f"{worst.success or 0:.0%}"}
            row["Main cause"] = next(iter(worst.failure_reasons), "")
        yield row


def _format_pass_status(is_passed: bool) -> str:
    return "passed" if is_passed else "failed"
