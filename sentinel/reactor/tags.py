"""The tags that Sentinel sends, to tell when a rule waits for one that never comes."""

import difflib
from collections.abc import Sequence
from functools import lru_cache

from sentinel.core.targeting import glob_matcher, is_glob
from sentinel.model.events import canonical_tag

#: After `sentinel/`. `|` parts the endings. ID is one segment, and ANY is one or more.
_SHAPES = """
    auth key credential/exposed beacon/ID/ANY syndic/ID/ANY
    rule/ID/fired|observed|held|tripped|refused|evicted
    approval/ID/requested|voted|granted|denied|expired|withdrawn
    job/ID/new job/ID/ret/ID job/ID/expired/ID job/ID/merged/ID
    lease/ID/started|extended|ended evidence/ID/stored audit/refused|checkpoint
    playbook/ID/started|paused|resumed|cancelling|ended playbook/ID/step/ANY playbook/ID/undo/ANY
    playbook/ID/wave/ID/batch|member|halted
    ticket/ID/opened|repeated|commented|closed|folded|skipped|delivered|delayed|rejected
    notice/ID/sent|skipped|delivered|delayed|rejected
    forwarder/ID/failing|recovered|dead|replay|test forward/ID/line
    vuln/new|fixed|due|overdue|imported|accepted|reopened|forgotten|expired
    minion/ID/start|call|lost|damaged|restored|problems|logins minion/ID/ID/restored
    minion/ID/integrity/own|accepted|contested minion/ID/rule/returned|unconfirmed|evicted
    minion/ID/state_result/ANY minion/ID/schedule/ID/ret|missed
    minion/ID/beacon/ID/failed|recovered|skew minion/ID/lease/expiring minion/ID/file/kept
    minion/ID/evidence/refused minion/ID/config/refused minion/ID/compliance/report
    master/paused|resumed|lost|left|took_over|differs|slowed|key|certificate|refused|set_aside
    master/silence/added|ended master/config/refused master/compliance/drift|corrected
    master/waiver/added|ended|expired master/syndic/up|down|job master/schedule/ID/missed|refused
    master/invitation/made|withdrawn master/certificate/refused master/pruning/failed
    master/problem/raised|cleared
"""
_FIRST_WORDS = ("sentinel", "salt")
_PLACEHOLDERS = ("ID", "ANY")
_TAGS = tuple(
    (*shape.split("/")[:-1], ending)
    for shape in _SHAPES.split()
    for ending in shape.split("/")[-1].split("|")
)
_WORDS = frozenset(word for tag in _TAGS for word in tag)


@lru_cache(maxsize=1024)
def is_sent(pattern: str) -> bool:
    """False if the pattern is under sentinel/ or salt/, and matches no tag that Sentinel sends.

    False also for a beacon's tag whose first word is mistyped, as in sentinal/beacon/*.
    """
    if _with_first_word_corrected(pattern):
        return False
    head, _, rest = canonical_tag(pattern).partition("/")
    return head != "sentinel" or any(_fits(rest.split("/"), tag) for tag in _TAGS)


def nearest_sent(pattern: str) -> str | None:
    """A pattern that is sent, and differs from this one by a typing error."""
    if corrected := _with_first_word_corrected(pattern):
        return corrected
    known = ["sentinel/" + "/".join(tag).replace("ID", "*").replace("ANY", "*") for tag in _TAGS]
    return next(iter(difflib.get_close_matches(canonical_tag(pattern), known, 1, 0.9)), None)


def _with_first_word_corrected(pattern: str) -> str | None:
    head, beacon, rest = pattern.partition("/beacon/")
    if not beacon or is_glob(head) or head in _FIRST_WORDS:
        return None
    near = difflib.get_close_matches(head.lower(), _FIRST_WORDS, 1, 0.85)
    return f"{near[0]}{beacon}{rest}" if near else None


def _fits(parts: Sequence[str], tag: Sequence[str], *, shifted: bool = False) -> bool:
    """`shifted` once a `*` has stood for several segments.

    From there on, a word must not be taken for a free name: minion/*/strat is a typing error,
    and not minion/web1/state_result/strat.
    """
    if not (parts and tag):
        return not (parts or tag)
    part, rest = parts[0], parts[1:]
    if tag[0] == "ANY":
        return not shifted or is_glob(part)
    if tag[0] == "ID":
        is_same = not (shifted and part in _WORDS)
    else:
        is_same = bool(glob_matcher(part)(tag[0]))
    if is_same and _fits(rest, tag[1:], shifted=shifted):
        return True
    for count in range(2, len(tag) + 1) if "*" in part else ():
        covered = tag[:count]
        is_open = covered[0] in _PLACEHOLDERS and part.endswith("*")
        is_open |= covered[-1] in _PLACEHOLDERS and part.startswith("*")
        is_covered = is_open or glob_matcher(part)("/".join(covered))
        if is_covered and _fits(rest, tag[count:], shifted=True):
            return True
    return False
