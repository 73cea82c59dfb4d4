"""Moving a group: the form, its preview, and the move that was previewed."""

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket.client.consuming.positions import Place
from txrocket.console import markup as m
from txrocket.console.desk import Done
from txrocket.console.forms import Form, confirmation, hidden
from txrocket.console.visit import Page, Visit, about, url
from txrocket.display.text import counted, read_time
from txrocket.ops.reset import Effect, Reset, require_group


def move_form(visit: Visit, group: str, topics: list[str]) -> Flattenable:
    form = Form(visit, "groups", group, "reset")
    label = f"To: first, last, a time ({m.zone_name()}), or how long ago"
    fields = (
        form.choice("Topic", "topic", dict(zip(topics, topics, strict=True))),
        form.field(label, "to", required="", placeholder="2h"),
        hidden(back=visit.url_with()),
    )
    return form.folded("Move the group", form.search("Preview", *fields))


async def _plan(visit: Visit, group: str) -> tuple[Reset, Effect]:
    await require_group(visit.operator, group)
    with about("to"):
        word = visit.text("to").lower()
        place: Place = (
            "first"
            if word == "first"
            else "last"
            if word == "last"
            else read_time(visit.text("to"))
        )
    with about("topic", "topic"):
        plan = Reset(visit.operator, group, visit.text("topic"), place)
        return plan, await plan.plan()


async def preview(visit: Visit, group: str) -> Page:
    plan, effect = await _plan(visit, group)
    words = {"first": "its first message", "last": "where it ends now"}
    where = words[plan.to] if isinstance(plan.to, str) else m.moment(plan.to)
    replayed, skipped = (t.strong(counted(count, "message")) for count in effect.counts)
    question = [
        t.p("In ", m.topic_link(plan.topic), ", to ", where, ". This will:"),
        t.ul(
            t.li("replay ", replayed),
            t.li("skip ", skipped),
            t.li("take back ", t.strong(f"{effect.in_flight:,}"), " in flight")
            if effect.in_flight
            else "",
        ),
        t.p(m.prose(await plan.remark_on(effect))),
    ]
    form, back = Form(visit, "groups", group, "reset"), visit.back_or(url("groups", group))
    values = {"topic": plan.topic, "to": visit.text("to"), "plan": visit.desk.plans.put(plan)}
    return Page(f"Move {group}", confirmation(form, question, "Move the group", back, **values))


async def move(visit: Visit, group: str) -> Done:
    if key := visit.text("plan"):
        plan = visit.desk.plan(key, Reset)
    else:  # from a program
        plan, _ = await _plan(visit, group)
    try:
        effect = await plan.carry_out()
    finally:
        visit.watch.forget_progress()
    return Done(f"Moved {plan.group}, which {effect}.", visit.back_or(url("groups", group)))
