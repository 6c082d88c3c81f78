"""Runs the rules in order of precedence, and gives each cause its owner and its id."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, distinct, run_starts
from allocsight.analysis.attribution import Attribution, attribute
from allocsight.analysis.edits import combine
from allocsight.analysis.scope import Scope
from allocsight.analysis.stacks import Frame
from allocsight.diagnose.options import Options
from allocsight.diagnose.result import Site
from allocsight.rules import RULES, Match, Rule
from allocsight.rules.selection import check_rule_names, is_wanted

SHORT_ID, LONG_ID = 4, 10
"""Hex digits. Places whose short ids clash in one trace get long ones, and keep the short one as an alias."""


@dataclass(frozen=True, eq=False)
class Cause:
    rule: Rule
    match: Match
    attribution: Attribution
    ids: tuple[str, ...] = ()
    """Its id, then its aliases."""

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def min_share(self) -> float:
        return max(self.rule.min_share, self.match.min_share)


def find_causes(analyzed: AnalyzedTrace, scope: Scope, options: Options) -> list[Cause]:
    """Patterns are found on the whole trace; only then are they cut to the scope and filtered."""
    check_rule_names(options.select + options.ignore)
    by_place: dict[tuple[str, str, str | None], Cause] = {}
    unflagged = np.ones(len(analyzed.calls), bool)
    for rule in (rule for rule in RULES.values() if rule.name not in options.disable):
        for found in list(rule.find(analyzed, unflagged.copy())):
            match = _within(found, unflagged, scope.calls)
            unflagged[found.calls] = False
            if match is None:
                continue
            who = attribute(analyzed, match.calls, rule.name, match.variant, match.triggers)
            place = place_of(who.site, who.library.name if who.library else None, who.kernel)
            key, cause = (rule.name, place, who.site.path if who.site else None), Cause(rule, match, who)
            by_place[key] = _merge(by_place[key], cause) if key in by_place else cause
    causes, uses = [], Counter(id_of(name, place) for name, place, _ in by_place)
    for (name, place, path), cause in by_place.items():
        short = id_of(name, place)
        own = short if uses[short] == 1 else id_of(name, f"{place}:{path}", LONG_ID)
        causes.append(replace(cause, ids=tuple(dict.fromkeys([own, short, *_aliases(analyzed, cause)]))))
    return [cause for cause in causes if is_wanted(cause.ids, options.select, options.ignore)]


def place_of(site: Site | Frame | None, library: str | None, kernel: str | None) -> str:
    """It has no line, time, count or address, so that an id outlasts an edit and a new run."""
    return f"{site.file}:{site.function}" if site else library or kernel or ""


def id_of(rule: str, place: str, digits: int = SHORT_ID) -> str:
    return f"{rule}:{hashlib.sha256(place.encode(errors='replace')).hexdigest()[:digits]}"


def _within(match: Match, unflagged: Mask, in_scope: Mask) -> Match | None:
    def allowed(rows: Ints) -> Mask:
        return np.logical_and(unflagged[rows], in_scope[rows])

    calls, iterations = match.calls[allowed(match.calls)], match.iterations[allowed(match.iterations)]
    if not len(calls):
        return None
    if not len(iterations):  # say, a range that holds only the frees
        iterations = calls[run_starts(np.searchsorted(match.iterations, calls))]
    edits = None if match.edits is None else match.edits[allowed(match.edits["call"])]
    return replace(match, calls=calls, iterations=iterations, edits=edits)


def _aliases(analyzed: AnalyzedTrace, cause: Cause) -> list[str]:
    """An id in someone's settings may come from a run with fewer stacks, or name another of its lines."""
    who, stacks = cause.attribution, analyzed.stacks
    places, site = [], stacks.site[cause.match.calls]
    for frame in map(stacks.frame, distinct(site[site != NONE])):
        places += [place_of(frame, None, None), place_of(frame._replace(file=None), None, None)]
    if (site != NONE).any():
        library = who.library_by_kernels
        places.append(place_of(who.site_by_kernels, library.name if library else None, who.kernel))
    if who.on_helper_thread:
        places.append("")
    return [id_of(cause.rule.name, place) for place in places]


def _merge(one: Cause, other: Cause) -> Cause:
    larger, smaller = sorted((one, other), key=lambda cause: len(cause.match.calls), reverse=True)
    first, second = larger.match, smaller.match
    edits = [match.edits for match in (first, second) if match.edits is not None]
    match = replace(
        first,
        calls=distinct(first.calls, second.calls),
        iterations=distinct(first.iterations, second.iterations),
        edits=combine(*edits) if edits else None,
        condition=first.condition or second.condition,
        held_bytes=max(first.held_bytes or 0, second.held_bytes or 0) or None,
    )
    return replace(larger, match=match)
