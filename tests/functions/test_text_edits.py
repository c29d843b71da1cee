"""Whatever a file holds, an edit reaches its goal in one run, and leaves the other lines alone."""

import configparser
import re
from functools import partial

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sentinel.host.system import text_edits
from sentinel.host.system.ini_text import Ini
from sentinel.host.system.text_lines import set_block, set_line
from sentinel.model.errors import SentinelError

# Few words, so that lines often repeat, and hold or match one another.
words = st.sampled_from(["a", "b", "ab", "a b", "a=1", "b=2", "a = 2", "c.*", "(", "é"])
lines = st.builds(str.__add__, st.sampled_from(["", "", "  ", "\t", "#", "# ", " #"]), words)
endings = st.sampled_from(["\n", "\r\n"])
chunks = st.builds(str.join, endings, st.lists(lines, min_size=1, max_size=3))
keys = st.sampled_from(["a", "b", "ab", "z"])
many = settings(max_examples=300)


def texts(lines=lines):
    return st.builds(
        lambda parts, ending, ended: ending.join(parts) + (ending if parts and ended else ""),
        st.lists(lines | st.just(""), max_size=6),
        endings,
        st.booleans(),
    )


def settled(edit, text):
    try:
        once = edit(text)
    except SentinelError:
        assume(False)
    assert edit(once) == once
    return once


def bare(text):
    return [line.strip() for line in text.splitlines()]


def keeps(new, old):
    remaining = iter(new.splitlines())
    return all(line in remaining for line in old.splitlines())


@many
@given(texts(), keys, st.sampled_from(["1", "x y", r"\t"]), st.booleans())
def test_replace_sets_an_option(text, key, value, append):
    options = text_edits.ReplaceOptions(append_if_not_found=append, prepend_if_not_found=not append)

    def edit(text):
        return text_edits.replace(text, f"^{key}=.*", f"{key}={value}", 0, re.M, options)

    new = settled(edit, text).splitlines()
    ours = [line for line in new if line.startswith(f"{key}=")]
    assert set(ours) == {f"{key}={value}".replace(r"\t", "\t")}
    others = [line for line in text.splitlines() if not line.startswith(f"{key}=")]
    assert [line for line in new if line not in ours] == others


@many
@given(texts(), st.lists(chunks, min_size=1, max_size=3), st.booleans())
def test_append_adds_only_at_the_end(text, added, ignore_whitespace):
    edit = partial(text_edits.append, chunks=added, ignore_whitespace=ignore_whitespace)
    assert (new := settled(edit, text)).startswith(text)
    assert all("".join(chunk.split()) in "".join(new.split()) for chunk in added)


@many
@given(texts(), st.lists(chunks, min_size=1, max_size=3), st.booleans())
def test_prepend_adds_only_at_the_start(text, added, header):
    new = settled(partial(text_edits.prepend, chunks=added, header=header), text)
    assert new.endswith(text)
    assert all("".join(chunk.split()) in "".join(new.split()) for chunk in added)


@many
@given(texts(), st.sampled_from(["insert", "ensure"]), lines, st.data())
def test_a_line_is_put_beside_its_anchor(text, mode, content, data):
    side = data.draw(st.sampled_from(["before", "after"]))
    edit = partial(set_line, mode=mode, content=content, indent=data.draw(st.booleans()))
    parts = text.splitlines(True)
    parts.insert(data.draw(st.integers(0, max(len(parts) - 1, 0))), "  ANCHOR\n")
    new = settled(partial(edit, **{side: "ANCHOR"}), old := "".join(parts))
    assert bare(new)[bare(new).index("ANCHOR") + (1 if side == "after" else -1)] == content.strip()
    assert keeps(new, old)


@many
@given(texts(), st.sampled_from(["insert", "ensure"]), chunks, words, words, st.booleans())
def test_a_line_settles_whatever_its_anchors_match(text, mode, content, before, after, indent):
    edit = partial(set_line, mode=mode, content=content, indent=indent)
    for anchors in ({"before": before}, {"after": after}, {"before": before, "after": after}):
        try:
            once = edit(text, **anchors)
        except SentinelError:
            continue
        assert edit(once, **anchors) == once


@many
@given(texts(), chunks, st.sampled_from(["start", "end"]), st.booleans())
def test_a_line_is_put_at_either_end(text, content, location, indent):
    edit = partial(set_line, mode="insert", content=content, location=location, indent=indent)
    new, wanted = bare(whole := settled(edit, text)), bare(content)
    assert (new[: len(wanted)] if location == "start" else new[-len(wanted) :]) == wanted
    assert keeps(whole, text)


@many
@given(texts(), lines, keys, st.booleans())
def test_a_line_is_replaced_or_deleted(text, content, match, indent):
    edit = partial(set_line, content=content, match=match, indent=indent)
    others = [line for line in text.splitlines() if match not in line]
    assert settled(partial(edit, mode="delete"), text).splitlines() == others
    new = settled(partial(edit, mode="replace"), text)
    assert content.strip() in bare(new) if match in text else new == text
    assert keeps(new, "\n".join(others))


@many
@given(texts(), chunks, chunks, st.sampled_from([None, True, False]), st.booleans())
def test_a_block_holds_only_its_latest_content(text, earlier, content, newline, append):
    edit = partial(set_block, start="# <", end="# >", append_newline=newline)
    edit = partial(edit, append=append, prepend=not append)
    new = settled(partial(edit, content=content), edit(text, content=earlier))
    head, _, rest = new.partition("# <")
    inside, _, tail = rest.partition("# >")
    assert inside.splitlines()[1:] == content.splitlines()
    assert head.splitlines() + tail.splitlines()[1:] == text.splitlines()


@many
@given(texts(), st.sampled_from(["^a", "b", "^b=2$", r"^\s*a"]), st.sampled_from(["#", "# "]))
def test_commenting_changes_only_the_marks(text, regex, char):
    for edit in (text_edits.comment, text_edits.uncomment):
        new = settled(partial(edit, regex=regex, char=char), text)
        assert [line.lstrip("# \t") for line in new.split("\n")] == [
            line.lstrip("# \t") for line in text.split("\n")
        ]


@many
@given(texts(), st.dictionaries(keys, st.sampled_from("129")), st.sampled_from([None, "#"]))
def test_each_key_ends_with_one_line(text, values, uncomment):
    edit = partial(
        text_edits.set_keys,
        values=values,
        options=text_edits.KeyOptions(uncomment=uncomment, append_if_not_found=True),
    )
    new = bare(settled(edit, text))
    for key, value in values.items():
        assert [line for line in new if line.startswith(f"{key}=")] == [f"{key}={value}"]


@many
@given(
    texts(st.sampled_from(["[s]", "[t]", "a=1", "b = 2", "#a=3", "; note", "z ="])),
    st.sampled_from("stu"),
    keys,
)
def test_an_ini_option_is_all_that_another_parser_sees_change(text, section, key):
    def parsed(text):
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(f"[top]\n{text}")
        return {name: dict(parser[name]) for name in parser.sections()}

    def edit(text):
        (ini := Ini(text, "=")).put(section, key, "new")
        return ini.text()

    old = parsed(text)
    assert parsed(settled(edit, text)) == old | {section: old.get(section, {}) | {key: "new"}}
