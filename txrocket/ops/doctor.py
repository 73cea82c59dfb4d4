"""The usual causes of trouble, each with its cure."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from typing import Final

from txrocket.display.text import counted
from txrocket.filter.tags import parse_tags
from txrocket.ops.finding import Finding
from txrocket.ops.overview import BrokerFacts
from txrocket.ops.replica_findings import diagnose_set
from txrocket.ops.replica_sets import advice_if_gone
from txrocket.ops.survey import EXPIRING_SHARE, RECENT_S, GroupView, Survey
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import is_broadcast
from txrocket.wire.names import RETRY_PREFIX

SLOW_BACKLOG: Final = 1000
SLOW_FACTOR: Final = 10
STORM_RETRIES: Final = 100
DISK_MARGIN_PERCENT: Final = 5
SLAVE_LAG_BYTES: Final = 64 * 1024 * 1024


def diagnose(survey: Survey) -> list[Finding]:
    return [finding for findings in diagnose_in_steps(survey) for finding in findings]


def diagnose_in_steps(survey: Survey) -> Iterator[list[Finding]]:
    """Each group is a step of its own, so that a caller can pause between them."""
    yield list(_name_servers(survey))
    yield [finding for facts in survey.brokers for finding in _reach(survey, facts)]
    yield [*_pairs(survey), *(finding for found in survey.sets for finding in diagnose_set(found))]
    yield [
        *(finding for facts in survey.brokers for finding in _disk(facts)),
        *_queue_counts(survey),
    ]
    for group in survey.groups:
        checks = [_duplicate_ids] * (not survey.has_double_connections)
        checks += _clashes, _silent_members, _slow_member, _retry_storm
        findings = [finding for check in checks for finding in check(group)]
        yield [*findings, *_idle_members(survey, group), *_expiry(survey, group)]
    if survey.failure:
        cure = "Mend that, and run this again."
        yield [Finding("unchecked", "topics and groups", survey.failure, cure)]


def _name_servers(survey: Survey) -> Iterator[Finding]:
    known = frozenset[str]().union(*(view.listed for view in survey.name_servers))
    for view in survey.name_servers:
        if view.error:
            cure = "Start it, or correct -n or NAMESRV_ADDR."
            yield Finding("name-server-down", view.address, view.error, cure)
        elif lacking := sorted(known - view.listed):
            yield Finding(
                "name-servers-disagree",
                view.address,
                f"It lacks what another lists: {_some(lacking)}.",
                "List every name server in each broker's namesrvAddr. One that has just started "
                "catches up within 30 s.",
            )
    if not known and not all(view.error for view in survey.name_servers):
        cure = "Start a broker with these name servers in its namesrvAddr."
        yield Finding("no-broker", "cluster", "No broker is registered.", cure)


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def _is_loopback(address: str) -> bool:
    host = split_address(address)[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _reach(survey: Survey, facts: BrokerFacts) -> Iterator[Finding]:
    row = facts.row
    subject = f"{row.broker} at {row.address}"
    cure = "Set brokerIP1 (or --advertise) to an address that clients can reach, and open its port."
    if row.missing_since:
        if not any(each.is_elected and each.name == row.broker for each in survey.sets):
            yield Finding("broker-missing", subject, f"{row.error}.", advice_if_gone(row.broker))
    elif row.error and "AclException" in row.error:
        yield Finding("unchecked", subject, row.error, "Give the credentials of an admin.")
    elif row.error:
        yield Finding("broker-unreachable", subject, row.error, cure)
    elif _is_loopback(row.address) and not any(
        _is_loopback(v.address) for v in survey.name_servers
    ):
        problem = "It advertises a loopback address, which only its own machine can reach."
        yield Finding("broker-unreachable", subject, problem, cure)


def _disk(facts: BrokerFacts) -> Iterator[Finding]:
    row, settings = facts.row, facts.settings
    # To Apache this is a property of the JVM, which it does not report.
    force_percent = int(settings.get("diskSpaceCleanForciblyRatio", 85))
    if least_free := int(settings.get("diskMinFreeBytes", 0)):
        is_near = facts.free_bytes < 4 * least_free
        free_mib = facts.free_bytes / 2**20
        problem = f"{free_mib:.0f} MiB are free; below {least_free >> 20}, sends are refused."
    else:
        is_near = (row.disk_percent or 0) >= force_percent - DISK_MARGIN_PERCENT
        problem = (
            f"It is {row.disk_percent} % full. Above {force_percent} % unread messages may be "
            "deleted, and soon after that sends are refused."
        )
    if is_near:
        cure = "Add disk, or lower fileReservedTime."
        yield Finding("disk-near-watermark", f"{row.broker} at {row.address}", problem, cure)


def _pairs(survey: Survey) -> Iterator[Finding]:
    elected = {found.name for found in survey.sets if found.is_elected}
    registered = [facts for facts in survey.brokers if not facts.row.missing_since]
    for name in dict.fromkeys(f.row.broker for f in registered if f.row.broker not in elected):
        master, *slaves = (facts for facts in registered if facts.row.broker == name)
        if master.row.id:
            cure = "Start the master again, or promote a slave."
            yield Finding("no-master", name, "Only a slave is up, so it takes no sends.", cure)
            continue
        if master.row.role == "SYNC_MASTER" and not slaves:
            problem = "It is a SYNC_MASTER without a slave, so sends get SLAVE_NOT_AVAILABLE."
            yield Finding("no-slave", name, problem, "Start its slave.")
        limit = min(int(master.settings.get("haSlaveFallbehindMax", 2**62)) // 2, SLAVE_LAG_BYTES)
        for slave in (facts.row for facts in slaves if facts.row.log_end is not None):
            if (behind := (master.row.log_end or 0) - (slave.log_end or 0)) > limit:
                yield Finding(
                    "slave-behind",
                    f"{name} at {slave.address}",
                    f"It is {behind:,} bytes behind its master.",
                    "Its log says if it has stopped copying. If not, its disk or link is slow.",
                )


def _queue_counts(survey: Survey) -> Iterator[Finding]:
    for name, settings in survey.topics.items():
        for broker, topic in settings.items():
            reads, writes = topic.read_queue_nums, topic.write_queue_nums
            if reads != writes:
                effect = "some are never read" if reads < writes else "some consumers get nothing"
                yield Finding(
                    "unequal-queues",
                    f"topic {name}",
                    f"On {broker} it has {reads} read and {writes} write queues, so {effect}.",
                    f"Unless it is being shrunk: txrocket topic update {name} "
                    f"--queues {max(reads, writes)} --broker {broker}",
                )


def _idle_members(survey: Survey, group: GroupView) -> Iterator[Finding]:
    if group.online is None or is_broadcast(group.online.message_model):
        return
    members = len({each.client_id for each in group.online.connection_set})
    for topic in group.online.subscription_table:
        queues = sum(each.read_queue_nums for each in survey.topics.get(topic, {}).values())
        # Members that pop own no queue.
        is_owned = not group.members or topic in {q.topic for m in group.members for q in m.queues}
        if 0 < queues < members and is_owned and not topic.startswith(RETRY_PREFIX):
            yield Finding(
                "more-consumers-than-queues",
                f"group {group.name}",
                f"{members} members share {counted(queues, 'queue')} of {topic}, "
                "so some get nothing.",
                "Have them pop, so that they share each queue, or give the topic more queues.",
            )


def _duplicate_ids(group: GroupView) -> Iterator[Finding]:
    counts = Counter(each.client_id for each in group.online.connection_set) if group.online else {}
    for client_id, count in counts.items():
        if count > 1:
            yield Finding(
                "duplicate-client-id",
                f"group {group.name}",
                f"{count} members are called {client_id}, so they read the same queues.",
                "Give each its own instanceName. Containers on the host's network often clash.",
            )


def _clashes(group: GroupView) -> Iterator[Finding]:
    def meaning(expressions: dict[str, str]) -> object:
        return {topic: parse_tags(expression) for topic, expression in expressions.items()}

    for member in group.members[1:]:
        first = group.members[0]
        if meaning(member.expressions) != meaning(first.expressions):
            wants = [
                f"{one.client_id} wants {own or 'less'}"
                for one, other in ((first, member), (member, first))
                for own in [dict(one.expressions.items() - other.expressions.items())]
            ]
            yield Finding(
                "clashing-subscriptions",
                f"group {group.name}",
                f"{' and '.join(wants)}, so messages are skipped.",
                "Give all members the same subscriptions, or use two groups.",
            )
            return


def _silent_members(group: GroupView) -> Iterator[Finding]:
    """Some clients never answer, so one counts as silent only beside others that do."""
    if group.members and group.silent:
        owned = {queue for member in group.members for queue in member.queues}
        backlog = sum(lag.unread for queue, lag in group.lags.items() if queue not in owned)
        yield Finding(
            "silent-consumer",
            f"group {group.name}",
            f"No answer came from {_some(group.silent)}. The queues that no other member reads "
            f"hold {counted(backlog, 'unread message')}.",
            "It may be frozen. Stop it, so that the others take over its queues.",
        )


def _slow_member(group: GroupView) -> Iterator[Finding]:
    backlogs = {
        member.client_id: sum(group.lags[q].unread for q in member.queues if q in group.lags)
        for member in group.members
        if any(not queue.topic.startswith(RETRY_PREFIX) for queue in member.queues)
    }
    if len(backlogs) > 1:
        (slowest, most), (_, second) = Counter(backlogs).most_common(2)
        if most >= max(SLOW_BACKLOG, SLOW_FACTOR * second):
            yield Finding(
                "slow-consumer",
                f"group {group.name}",
                f"{slowest} is {most:,} behind in its queues, and no other member over {second:,}.",
                "Look at its handler, or stop it so that the others take over. If the backlog "
                "moves with the queue, one key gets most of the messages.",
            )


def _retry_storm(group: GroupView) -> Iterator[Finding]:
    if group.recent_retries >= max(STORM_RETRIES, group.recent_messages // 2):
        yield Finding(
            "retry-storm",
            f"group {group.name}",
            f"It had {group.recent_retries:,} retries for {group.recent_messages:,} new messages "
            f"in the last {RECENT_S // 60} minutes.",
            f"Its handler keeps failing. `txrocket tail {RETRY_PREFIX}{group.name}` shows on what.",
        )


def _expiry(survey: Survey, group: GroupView) -> Iterator[Finding]:
    hours = {
        facts.row.broker: int(facts.settings["fileReservedTime"])
        for facts in reversed(survey.brokers)
        if "fileReservedTime" in facts.settings
    }
    at_risk = {
        queue.topic: (wait_s / 3600, hours[queue.broker])
        for queue, wait_s in sorted(group.waits_s.items(), key=lambda item: item[1])
        if queue.broker in hours and wait_s > hours[queue.broker] * 3600 * EXPIRING_SHARE
    }
    for topic, (age, kept) in at_risk.items():
        yield Finding(
            "backlog-expiring",
            f"group {group.name}",
            f"Its oldest unread message in {topic} is {age:.1f} hours old; {kept} are kept.",
            "Raise fileReservedTime now, with mqadmin updateBrokerConfig, or save the backlog "
            "with `txrocket export`. If nobody needs the group, delete it.",
        )
