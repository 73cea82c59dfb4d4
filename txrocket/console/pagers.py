"""Long lists in pages: ranked rows by number, and messages by position."""

from collections.abc import Sequence
from typing import TypeVar

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.visit import ROWS_A_PAGE, Visit
from txrocket.ops.paging import Listing

_T = TypeVar("_T")


def _pager(*parts: Flattenable) -> Tag:
    return t.nav(*parts, class_="pager", **{"aria-label": "Pages"})


def by_number(
    visit: Visit, items: Sequence[_T], name: str = "page"
) -> tuple[Sequence[_T], Flattenable]:
    """The page's items, and its links. A number beyond the last page gives the last."""
    last = max(-(-len(items) // ROWS_A_PAGE), 1)
    page = min(visit.number(name, 1), last)
    first = (page - 1) * ROWS_A_PAGE
    shown = items[first : first + ROWS_A_PAGE]
    if last == 1:
        return shown, ""
    return shown, _pager(
        t.a("← Previous", href=visit.url_with(**{name: page - 1}), rel="prev") if page > 1 else "",
        t.span(f"{first + 1:,}–{first + len(shown):,} of {len(items):,}"),
        t.a("Next →", href=visit.url_with(**{name: page + 1}), rel="next") if page < last else "",
    )


def by_position(visit: Visit, listing: Listing, name: str = "after", **fixed: str) -> Flattenable:
    """`fixed` are arguments for the next pages, such as what "10m" meant on this one."""
    is_first, shown = not visit.text(name), len(listing.entries)
    if is_first and not listing.next:
        return _pager(t.span(f"{shown:,} in all")) if shown else ""
    count = f"{shown:,} shown" if listing.total is None else f"{shown:,} of {listing.total:,}"
    if listing.next and shown < ROWS_A_PAGE:
        count += "; the search stopped short, and goes on at Next"
    return _pager(
        "" if is_first else t.a("← First page", href=visit.url_with(**{name: None}), rel="first"),
        t.span(count),
        t.a("Next →", href=visit.url_with(**fixed, **{name: str(listing.next)}), rel="next")
        if listing.next
        else "",
    )
