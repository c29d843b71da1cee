"""`rule test`."""

import argparse
from pathlib import Path
from xml.etree import ElementTree

from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_lines, tell
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid, NoAnswer, brief, suggest
from sentinel.model.values import Data, normalise, printable
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.rule_tests import cases_of


def _junit(results: list[Data], errors: list[Invalid]) -> bytes:
    failures = sum(not each["ok"] for each in results)
    counts = {"tests": len(results) + len(errors), "failures": failures, "errors": len(errors)}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", {k: str(v) for k, v in counts.items()}, name="rules"
    )
    for each in results:
        about = {
            "classname": each["rule"],
            **{key: str(each[key]) for key in ("name", "file", "line")},
        }
        case = ElementTree.SubElement(
            suite, "testcase", {k: printable(v) for k, v in about.items()}
        )
        if not each["ok"]:
            ElementTree.SubElement(case, "failure", message=printable(each["reason"]))
    for error in errors:
        case = ElementTree.SubElement(
            suite, "testcase", classname="load", name=printable(str(error.at))
        )
        ElementTree.SubElement(case, "error", message=printable(error.message))
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))


def _parse(invocation: Invocation) -> argparse.Namespace:
    parser = invocation.parser()
    parser.add_argument(
        "which", nargs="*", metavar="RULE_OR_FILE", default=[], help="by default all"
    )
    parser.add_argument("--junit", metavar="FILE", type=Path, help="also write JUnit XML")
    return invocation.parse(parser)


def test(invocation: Invocation) -> int:
    args, config = _parse(invocation), load_master(invocation.folder)
    files = [Path(each).absolute() for each in args.which if Path(each).is_file()]
    loaded, errors = RuleLoader(config, files=files).load()
    names = {each for each in args.which if not Path(each).is_file()}
    for name in names - loaded.by_name.keys():
        errors.append(
            Invalid(f"there is no rule or file {brief(name)}", hint=suggest(name, loaded.by_name))
        )
    rules = [
        r for r in loaded.rules if not args.which or r.name in names or Path(r.at.file) in files
    ]
    results: list[Data] = []
    for rule in rules:
        try:
            for case in cases_of(rule):
                reason = case.failure(config.settings.nodegroups, config.settings.reactor_max_depth)
                about = {"rule": rule.name, "name": case.name, **case.at._asdict()}
                results.append(normalise({**about, "ok": not reason, "reason": reason}))
        except Invalid as error:
            errors.append(error)
    if args.junit:
        args.junit.write_bytes(_junit(results, errors))
    _print(invocation, results)
    for problem in errors:
        tell(str(problem))
    failed, untested = (
        sum(not each["ok"] for each in results),
        sum(not rule.tests for rule in rules),
    )
    tell(f"{len(results) - failed} passed, {failed} failed; {untested} rule(s) have no tests")
    return Invalid.status if errors else 1 if failed else 0 if results else NoAnswer.status


def _print(invocation: Invocation, results: list[Data]) -> None:
    if invocation.wants_json:
        print_json(results)
        return
    for each in results:
        lines = [f"{'ok' if each['ok'] else 'FAILED':7}{each['rule']}: {each['name']}"]
        print_lines(
            lines + [f"       {each['file']}:{each['line']}: {each['reason']}"] * (not each["ok"])
        )
