"""`txrocket cluster`, `lag`, `explain`, `doctor` and `bench`."""

import sys
import time

import click

from txrocket.cli.invocation import Invocation, on_cluster, without_roll_call
from txrocket.cli.output import table_lines
from txrocket.display.text import counted
from txrocket.ops import changes, overview, search
from txrocket.ops import explain as explaining
from txrocket.ops.bench import Bench
from txrocket.ops.doctor import diagnose
from txrocket.ops.lag import LagWatch
from txrocket.ops.survey import take_survey


@click.command()
@click.option("--forget", metavar="NAME", help="Stop counting this retired broker as missing.")
@without_roll_call
def cluster(invocation: Invocation, forget: str | None) -> int:
    """List the brokers, with their rates and disks."""
    operator = invocation.operator
    if forget:
        invocation.wait(operator.call_roll).require_name_server()
        invocation.wait(changes.forget_broker, operator, forget)
        invocation.output.result({"forgotten": forget}, f"Forgot {forget}.")
        return 0
    rows = [facts.row for facts in invocation.wait(overview.brokers, operator)]
    invocation.warn(operator.coverage.name_server_warnings())
    invocation.output.table(rows, "No broker is registered.")
    return 1 if not rows or any(row.error or row.rival_masters for row in rows) else 0


@click.command()
@click.argument("group", required=False)
@click.option("--topic", help="Only in this topic.")
@click.option("--watch", is_flag=True, help="Go on until interrupted, with rates over a minute.")
@click.option(
    "--interval",
    type=click.FloatRange(0.05, 3600),
    default=2,
    show_default=True,
    help="Seconds between the samples that rates come from.",
)
@click.option("--totals", is_flag=True, help="Leave out the single queues.")
@on_cluster
def lag(
    invocation: Invocation,
    group: str | None,
    topic: str | None,
    watch: bool,
    interval: float,
    totals: bool,
) -> None:
    """Show each group's backlog, its age, and how fast it is going."""
    watcher = LagWatch(invocation.operator, group, topic)
    invocation.wait(watcher.sample)
    while True:
        time.sleep(interval)
        invocation.call_roll()
        invocation.wait(watcher.sample)
        rows = [row for row in invocation.wait(watcher.rows) if row.queue_id is None or not totals]
        if watch and sys.stdout.isatty() and not invocation.output.as_json:
            click.clear()
            invocation.warn(invocation.operator.coverage.warnings())
        invocation.output.table(rows, invocation.as_far_as_seen("No group has committed an offset"))
        if not watch:
            return


@click.command()
@click.argument("id_or_key")
@click.option("--topic", help="Look only there.")
@on_cluster
def explain(invocation: Invocation, id_or_key: str, topic: str | None) -> int:
    """Tell what became of a message, in each group."""
    found, is_cut_short = invocation.wait(search.find_copies, invocation.operator, id_or_key, topic)
    for copies in found:
        life = invocation.wait(explaining.explain, invocation.operator, copies)
        lines = [f"{life.message_id} of topic {life.topic}: {life.state}"]
        lines += (f"  {step.at.astimezone():%Y-%m-%d %H:%M:%S}  {step.what}" for step in life.steps)
        if life.groups:
            fates = [
                {"group": f.group, "verdict": f.word, "retries": f.retries, "detail": f.detail}
                for f in life.groups
            ]
            lines += "", *table_lines(fates)
        elif life.state == "in its topic":
            lines += "", invocation.as_far_as_seen("No group reads this topic")
        lines += "", *(f"Not known: {doubt}." for doubt in life.cannot_know)
        invocation.output.result(life, *lines)
    if is_cut_short:
        invocation.warn([f"{search.CUT_SHORT}."])
    if not found:
        missed = invocation.as_far_as_seen("no stored message has that id or key")
        invocation.warn(
            [f"{missed} It was never stored, has expired, or is on a broker that is down"]
        )
    return 0 if found else 1


@click.command()
@without_roll_call
def doctor(invocation: Invocation) -> int:
    """Look for the usual causes of trouble. Exits with 1 if it finds any."""
    survey = invocation.wait(take_survey, invocation.operator)
    findings = diagnose(survey)
    lines = [
        line
        for f in findings
        for line in (f"{f.kind}: {f.subject}", f"  {f.problem}", f"  {f.cure}", "")
    ]
    counts = f"{counted(len(survey.brokers), 'broker')} and {counted(len(survey.groups), 'group')}"
    invocation.output.result(
        [f._asdict() for f in findings],
        *lines,
        f"Found {counted(len(findings), 'problem')} in {counts}.",
    )
    return 1 if findings else 0


@click.command()
@click.option("--count", type=click.IntRange(1, 10_000_000), default=20_000, show_default=True)
@click.option(
    "--size",
    type=click.IntRange(1, 4 * 1024 * 1024),
    default=1024,
    show_default=True,
    help="Bytes in a body.",
)
@click.option(
    "--in-flight",
    type=click.IntRange(1, 1024),
    default=64,
    show_default=True,
    help="Sends at once.",
)
@on_cluster
def bench(invocation: Invocation, count: int, size: int, in_flight: int) -> None:
    """Send and consume on a temporary topic. One Python process is often the limit."""
    run = Bench(
        invocation.operator,
        invocation.namesrv,
        invocation.options | {"reactor": invocation.reactor},
    )
    try:
        with invocation.output.progress("Sending, then consuming", 2 * count) as advance:
            figures = invocation.wait(run.run, count, size, in_flight, advance)
    finally:
        invocation.wait(run.clean_up)
    invocation.output.result(figures, *table_lines([figures]))
