"""The command that checks a benchmark's tasks."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from traceqa.cli import options as o
from traceqa.cli.option_groups import TaskContainerOptions, with_option_groups

if TYPE_CHECKING:
    from traceqa.core.task_check import TaskCheck


@with_option_groups
def check_tasks(
    folder: Annotated[Path, Argument(metavar="DIR", help="A Harbor task, or a folder with tasks at any depth.")],
    containers: TaskContainerOptions,
    full_marks: o.FullMarks = None,
    score: o.Score = None,
    jobs: Annotated[int | None, Option("--jobs", "-j", metavar="N", help="Tasks at a time. Default: 8")] = None,
    force: Annotated[bool, Option("--force", help="Check again even where a check is stored.")] = False,
    junit: o.Junit = None,
    markdown: o.Markdown = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Run each task's grader on its solution, on no work and on stock cheats. It needs no model."""
    from traceqa.cli.output import STATUS_STYLES, err, out, print_json, say
    from traceqa.core.task_check import EXIT_CODES, overall_status
    from traceqa.report.files import ReportFiles
    from traceqa.report.task_checks import checks_junit, checks_markdown, checks_summary
    from traceqa.runs.task_checks import check_folder

    reports = ReportFiles({"junit": junit, "markdown": markdown})
    checks = []
    with reports.pending(), _explaining_interrupts():
        settings = o.settings_with({"full_marks": full_marks, "score": score, "jobs": jobs, "store": store})
        with closing(check_folder(folder, settings, containers.task_options(), force=force)) as finished:
            for check in finished:
                checks.append(check)
                if json:
                    print_json(check)
                else:
                    _print_check(check)
        reports.write_rendered({"junit": lambda: checks_junit(checks), "markdown": lambda: checks_markdown(checks)})
    status = overall_status(checks)
    say(checks_summary(checks), STATUS_STYLES[status], err if json else out)
    raise Exit(EXIT_CODES[status])


def _print_check(check: "TaskCheck") -> None:
    from rich.text import Text

    from traceqa.cli.output import STATUS_STYLES, cell, out
    from traceqa.core.text import one_line, visible

    outcome = (", ".join(check.problems) or "ok", STATUS_STYLES[check.status])
    rewards = Text.assemble("  solution ", cell(check.oracle_reward), ", no work ", cell(check.noop_reward))
    out.print(Text.assemble((one_line(check.task_id), "bold"), "  ", outcome, rewards), soft_wrap=True)
    # The lines are not wrapped, so that a cheat's commands can be copied.
    for line in visible(check.detail).splitlines():
        out.print(f"  {line}", soft_wrap=True)
    out.print()


@contextmanager
def _explaining_interrupts() -> Iterator[None]:
    from traceqa.core.errors import RunStopped

    try:
        yield
    except KeyboardInterrupt:
        raise RunStopped("It was interrupted. Finished checks are kept: to go on, run the same command.") from None
