"""The command that gates a stored run."""

from typer import Context, Exit

from traceqa.cli import options as o


def gate(
    context: Context,
    run: o.RunName = None,
    policy: o.Policy = None,
    baseline: o.Baseline = None,
    waivers: o.Waivers = None,
    junit: o.Junit = None,
    markdown: o.Markdown = None,
    html: o.Html = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Apply a policy to a run, and write reports. It needs neither Docker nor a key."""
    from traceqa.cli.gate_views import Gating
    from traceqa.cli.output import out
    from traceqa.report.files import ReportFiles
    from traceqa.store.store import Store

    reports = ReportFiles(context.params)
    with reports.pending():
        settings = o.settings_from(context)
        gating = Gating(settings, context.params, reports)
        with Store(settings.store) as opened:
            info = opened.run(run)
            gating.find_baseline(opened, info.run_id, info.name)
            exit_code = gating.conclude(opened, info, None if json else out)
    raise Exit(exit_code)
