"""Our SQL92 filter against Apache's own, on generated expressions."""

import re
from collections import Counter
from contextlib import closing

from interop.harness.sql_samples import SqlSamples
from txrocket.filter.sql import SqlError, compile_sql

SEED = 92
EXPRESSIONS = 3000
PROPERTY_SETS = 12

KNOWN_DIFFERENCES = ("trailing rubbish", "zero float", "comment to the end")
REFUSED = "refused"
ACCEPTED = "accepted, whatever it selects"

# Text, comments and names come first, so that digits within them are passed over.
TOKEN = re.compile(
    r"'[^']*'|/\*.*?\*/|--[^\r\n]*|[a-z_$][\w$]*"
    r"|(?P<float>(?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]?\d+)|\d+",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)


def without_zero_floats(expression):
    """Put the least positive double in place of each float literal that equals 0."""

    def replace(token):
        return " 4.9e-324 " if token["float"] and float(token["float"]) == 0 else token[0]

    return TOKEN.sub(replace, expression)


def expectation(apache, expression, property_sets):
    """The class of an expression, and what we must make of it, by Apache's answers alone."""

    def selected_by_all_of(text):
        verdict = apache.judge(text, property_sets)
        return verdict["matches"] if verdict and verdict["readToEnd"] else None

    if matches := selected_by_all_of(expression):
        return "valid", matches
    if matches := selected_by_all_of(expression + "\n"):
        return "comment to the end", matches
    if any(selected_by_all_of(without_zero_floats(expression) + end) for end in ("", "\n")):
        return "zero float", ACCEPTED
    return "trailing rubbish" if apache.judge(expression, []) else "invalid", REFUSED


def our_verdict(expression, property_sets):
    try:
        compiled = compile_sql(expression)
    except SqlError:
        return REFUSED
    return [compiled.matches(properties) for properties in property_sets]


def describe(expression, property_sets, expected, ours):
    if isinstance(expected, list) and isinstance(ours, list):
        for properties, their_match, our_match in zip(property_sets, expected, ours, strict=True):
            if their_match != our_match:
                return f"{expression!r} on {properties}: expected {their_match}"
    return f"{expression!r}: expected {expected}, not {ours}"


def test_we_select_what_apache_selects_but_for_the_known_differences(tools):
    samples = SqlSamples(SEED)
    classes, outcomes, disagreements, seen = Counter(), Counter(), [], set()
    with closing(tools.open("SqlFilter")) as apache:
        while len(seen) < EXPRESSIONS:
            if (expression := samples.expression()) in seen:
                continue
            seen.add(expression)
            property_sets = [samples.properties() for _ in range(PROPERTY_SETS)]
            name, expected = expectation(apache, expression, property_sets)
            ours = our_verdict(expression, property_sets)
            classes[name] += 1
            if name == "valid":
                outcomes.update(expected)
            if not (ours != REFUSED if expected == ACCEPTED else ours == expected):
                disagreements.append(describe(expression, property_sets, expected, ours))

    assert not disagreements, "\n".join(sorted(disagreements, key=len)[:30])
    # Agreement would mean little if nearly everything were refused, or nothing matched.
    assert classes["valid"] > EXPRESSIONS * 0.4
    assert classes["invalid"] > EXPRESSIONS * 0.1
    assert all(classes[name] >= 10 for name in KNOWN_DIFFERENCES)
    assert min(outcomes[True], outcomes[False]) > outcomes.total() * 0.2
