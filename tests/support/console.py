"""`txrocket console` as a process, plain requests to it, and a headless Chromium."""

import html
import http.client
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import PATIENCE_S
from tests.support.processes import ask_to_stop, start
from tests.support.programs import program

# It must reach nothing but the console.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def running_console(namesrv, *options, password=None, **variables):
    """Gives its URL."""
    arguments = ["console", "-n", namesrv, "--port", "0", *options]
    environment = os.environ | variables
    if password is not None:
        environment["TXROCKET_CONSOLE_PASSWORD"] = password
    with tempfile.TemporaryFile("w+") as log:
        with start(*arguments, env=environment, stderr=log) as process:
            try:
                yield process.stdout.readline().split()[-1]
            finally:
                ask_to_stop(process)
        log.seek(0)
        assert ("Traceback" in (text := log.read()), process.returncode) == (False, 0), text


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def words(self):
        """What a reader sees of the page's content."""
        main = self.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
        spaced = re.sub(r"</(td|th|p|li|h1|h2|span)>", " ", main)
        return " ".join(html.unescape(re.sub("<[^>]+>", "", spaced)).split())

    def rows(self, within=""):
        """The words of each row of the tables that follow `within`."""
        rows = re.findall(r"<tr>(<td.*?)</tr>", self.text[self.text.index(within) :], re.DOTALL)
        return [Answer(200, {}, f"<main>{row}").words for row in rows]

    def link(self, text):
        found = re.search(rf'<a href="([^"]+)"[^>]*>{re.escape(text)}', self.text)
        return found and html.unescape(found[1])

    def form(self, button, number=0):
        """The action of the form with that button, and the values that it has filled in."""
        forms = re.findall(r'<form action="([^"]+)"(.*?)</form>', self.text, re.DOTALL)
        action, inside = [each for each in forms if f">{button}</button>" in each[1]][number]
        values = re.findall(r'name="([^"]+)" value="([^"]*)"', inside)
        return html.unescape(action), {name: html.unescape(value) for name, value in values}


class Visitor:
    """Uses the console as a browser without JavaScript does."""

    def __init__(self, console):
        self.console = console

    def get(self, path):
        return self._followed(fetch(self.console + path))

    def post(self, action, values):
        return self._followed(fetch(self.console + action, values))

    def press(self, page, button, **typed):
        action, values = page.form(button)
        if "token" in values:
            return self.post(action, values | typed)
        return self.get(f"{action}?{urlencode(values | typed)}")

    def _followed(self, answer):
        return self.get(answer.headers["Location"]) if answer.status == 303 else answer


def fetch(url, form=None, **headers):
    """With `form`, a POST. Redirects are not followed."""
    parts = urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if form is not None:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE_S)
    try:
        method, body = ("GET", None) if form is None else ("POST", urlencode(form))
        connection.request(method, f"{parts.path or '/'}?{parts.query}", body, headers)
        response = connection.getresponse()
        return Answer(response.status, dict(response.getheaders()), response.read().decode())
    finally:
        connection.close()


def token_of(console):
    return re.search(r'name="token" value="([^"]+)"', fetch(f"{console}/topics").text)[1]


def scrape(url):
    """A function that finds the value of one sample. promtool must accept them all."""
    text = fetch(f"{url}/metrics").text
    check = [program("promtool"), "check", "metrics"]
    ran = subprocess.run(check, input=text, capture_output=True, text=True)
    # Existing dashboards need these two faults of style, which are rocketmq-exporter's.
    inherited = re.compile(r"rocketmq_\w+ (label names should be written in|non-histogram and)")
    assert [line for line in ran.stderr.splitlines() if not inherited.match(line)] == []
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def value(name, **labels):
        found = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return next((sample.value for sample in found), None)

    return value


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def page_of(browser, console, **options):
    """Fails on a script's error, a dialog, a breach of the policy or a request to another site."""
    with browser.new_context(base_url=console, **options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: faults.append(dialog) or dialog.dismiss())
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda each: each.url.startswith(console) or faults.append(each.url))
        yield page
        assert faults == []
