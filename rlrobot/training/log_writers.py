"""Writes a run's CSV and TensorBoard logs. A failure of either never stops training."""

import csv
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.core.storage import atomic_write, report_write_errors
from rlrobot.runs.log_file import read_log
from rlrobot.runs.run import EVENTS, LOG, resolve_inside

EVENTS_FLUSH_INTERVAL_S = 10.0

Row = Mapping[str, float]


class CsvLog:
    """progress.csv, opened at `steps`. Later rows, which a killed run left behind, are dropped.

    Rows that cannot be written stay in memory, and are written with the next row that can.
    """

    def __init__(self, run_directory: Path, steps: int) -> None:
        self._path = resolve_inside(run_directory, LOG)
        self._written_steps = steps
        self._columns = ["steps"]
        self._pending_rows: list[Row] = []
        self._has_failed = False
        rows = self._read_rows()
        with self._report_failure():
            self._rewrite(rows)

    def write(self, row: Row) -> None:
        """Append `row`. A new column causes the whole file to be rewritten."""
        self._pending_rows.append(row)
        with self._report_failure():
            if self._has_failed or row.keys() - self._columns:
                self._rewrite(self._read_rows() + self._pending_rows)
            else:
                with (
                    report_write_errors(self._path),
                    self._path.open("a", newline="", encoding="utf-8") as file,
                ):
                    csv.DictWriter(file, self._columns).writerow(_format_row(row))
            self._pending_rows, self._written_steps = [], int(row["steps"])

    def _read_rows(self) -> list[Row]:
        return [row for row in read_log(self._path) if row["steps"] <= self._written_steps]

    def _rewrite(self, rows: list[Row]) -> None:
        self._columns = list(dict.fromkeys(["steps", *(name for row in rows for name in row)]))
        with atomic_write(self._path) as path, path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(map(_format_row, rows))
        self._has_failed = False

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if not self._has_failed:
                logger.info(f"{error} Training continues, and will retry.")
            self._has_failed = True


class TensorBoardLog:
    """Writes events synchronously: tensorboardX's writer thread blocks its caller when it fails."""

    def __init__(self, run_directory: Path, steps: int) -> None:
        self._directory = resolve_inside(run_directory, EVENTS).absolute()
        self._writer: RecordWriter | None = None
        self._flushed_s = time.monotonic()
        with self._disable_on_failure():
            self._directory.mkdir(exist_ok=True)
            # TensorBoard reads the files in the order of their names.
            name = f"events.out.tfevents.{time.time():.6f}.rlrobot"
            self._writer = RecordWriter(str(self._directory / name))
            self._write_event(file_version="brain.Event:2")
            if steps:  # TensorBoard then hides what a killed run logged after `steps`
                self._write_event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: Row) -> None:
        """Write each value of `row` as a scalar at the step `row["steps"]`."""
        if self._writer is None:
            return
        with self._disable_on_failure():
            values = [Summary.Value(tag=name, simple_value=row[name]) for name in row]
            summary = Summary(value=[value for value in values if value.tag != "steps"])
            self._write_event(step=int(row["steps"]), summary=summary)
            if time.monotonic() - self._flushed_s > EVENTS_FLUSH_INTERVAL_S:
                self._writer.flush()
                self._flushed_s = time.monotonic()

    def close(self) -> None:
        """Flush and close the event file. Later rows are ignored."""
        writer, self._writer = self._writer, None
        with suppress(OSError):
            if writer:
                writer.close()

    def _write_event(self, **fields: object) -> None:
        assert self._writer
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())

    @contextmanager
    def _disable_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.close()
            cause = getattr(error, "strerror", None) or error
            logger.info(
                f"Cannot write {self._directory}: {cause}. Training continues without TensorBoard."
            )


def _format_row(row: Row) -> dict[str, str]:
    """Counts are exact, and other values have six significant digits."""
    return {
        name: f"{value:.0f}" if value % 1 == 0 and abs(value) < 2**53 else f"{value:.6g}"
        for name, value in row.items()
    }
