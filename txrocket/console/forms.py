"""Forms. One that has failed is shown again with what was typed, and the cause by its field."""

import secrets

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.failures import mistake_notice
from txrocket.console.markup import prose
from txrocket.console.visit import FieldError, Visit, url


def hidden(**values: str) -> list[Tag]:
    return [t.input(type="hidden", name=name, value=value) for name, value in values.items()]


class Form:
    def __init__(self, visit: Visit, *action: str, method: str | None = None) -> None:
        """`method` tells apart a search and a change that share their action."""
        self._visit = visit
        self._action = url(*action)
        mistake = visit.mistake
        is_ours = mistake and mistake.action == action and method in (None, mistake.method)
        self._mistake = mistake if is_ours else None

    def field(self, label: str, name: str, value: object = "", **attributes: str) -> Tag:
        return self._labelled(
            label, t.input(name=name, value=self._text(name, value), **attributes)
        )

    def area(self, label: str, name: str, **attributes: str) -> Tag:
        # A browser drops the first line break.
        return self._labelled(label, t.textarea("\n", self._text(name), name=name, **attributes))

    def choice(self, label: str, name: str, options: dict[str, str], chosen: str = "") -> Tag:
        entries = (
            t.option(text, value=v, **({"selected": ""} if v == self._text(name, chosen) else {}))
            for v, text in options.items()
        )
        return self._labelled(label, t.select(*entries, name=name))

    def _text(self, name: str, usual: object = "") -> str:
        return self._mistake.typed.get(name, "") if self._mistake else str(usual)

    def _labelled(self, label: str, control: Tag) -> Tag:
        field = t.div(t.label(t.span(label), control), class_="field")
        error = self._mistake and self._mistake.error
        if (
            self._mistake
            and isinstance(error, FieldError)
            and error.field == control.attributes["name"]
        ):
            control(autofocus="", **{"aria-invalid": "true", "aria-describedby": "mistake"})
            field(
                t.p(prose(str(self._mistake.show())), id="mistake", class_="mistake", role="alert")
            )
        return field

    def search(self, button: str, *fields: Flattenable) -> Tag:
        return t.form(*fields, t.button(button), action=self._action, class_="row")

    def change(
        self, button: str, *fields: Flattenable, tone: str = "primary", back: str | None = None
    ) -> Flattenable:
        """Nothing, on a read-only console. The user returns to `back`, or else to this page."""
        visit = self._visit
        if visit.token is None:
            return ""
        marks = hidden(
            token=visit.token, once=secrets.token_urlsafe(9), back=back or visit.url_with()
        )
        parts = *marks, *fields, t.button(button, class_=tone)
        return t.form(*parts, action=self._action, method="post", class_="row")

    def folded(self, title: str, *content: Flattenable) -> Flattenable:
        """For what leads to a change. It is open if the form has failed."""
        if self._visit.token is None:
            return ""
        failure: Flattenable = ""
        if self._mistake and not self._mistake.is_shown:
            failure = mistake_notice(self._mistake)
        state = {"open": ""} if self._mistake else {}
        return t.details(t.summary(title), failure, *content, class_="card", **state)


def confirmation(form: Form, question: Flattenable, button: str, back: str, **values: str) -> Tag:
    """The page that comes before what cannot be undone."""
    choices = form.change(button, hidden(**values), tone="danger", back=back)
    return t.section(
        question, t.div(choices, t.a("Go back", href=back), class_="row"), class_="card"
    )
