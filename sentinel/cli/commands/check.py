"""`check`: every problem in a configuration, with no daemon."""

import os
from pathlib import Path
from typing import get_args

from sentinel.beacons import definitions
from sentinel.beacons.services.parser_files import WEB
from sentinel.beacons.services.samples import sample_errors
from sentinel.beacons.services.service_beacon import misspelt_events
from sentinel.beacons.services.settings import ServiceSettings
from sentinel.cli.command import Command
from sentinel.cli.commands.check_trees import TreeChecker
from sentinel.cli.output import report_errors, tell
from sentinel.cli.shipped_content import describe_kept, kept_copies
from sentinel.control.access.authorizer import Authorizer
from sentinel.control.jobs.fleet import nodegroup_errors
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_master, load_minion
from sentinel.core.config.settings import MasterConfig, MasterSettings, Paths, SharedSettings
from sentinel.core.config.startup_checks import startup_errors
from sentinel.core.config.unused_settings import ignored_settings
from sentinel.core.config.yamlfile import files_in
from sentinel.core.schedule.definition import schedule_errors
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.secrets.credentials import credentials
from sentinel.core.store.location import store_url
from sentinel.host.proxies.cloud.profiles import Profiles
from sentinel.host.proxies.definitions import read_proxies
from sentinel.master.api.settings import api_settings
from sentinel.master.delivery.destinations import destinations
from sentinel.master.feed_sources.definitions import read_feeds
from sentinel.master.operations.file_checks import missing_states, playbook_errors
from sentinel.minion.policy import policy_errors
from sentinel.model.errors import Invalid, Place, SentinelError
from sentinel.model.values import normalise
from sentinel.plugin.beacons import FollowLog
from sentinel.plugin.registry import Group, added_modules, load_module
from sentinel.reactor.compiler import unused_returners
from sentinel.reactor.event_checks import field_errors, unsent_tags
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.rule_tests import cases_of
from sentinel.reactor.rules import Rule
from sentinel.reactor.tags import nearest_sent


class ConfigCheck:
    """Loads everything in a configuration folder, and collects the errors and notices."""

    def __init__(self, folder: Path) -> None:
        self.errors: list[SentinelError] = []
        self.notices: list[str] = []
        self.sls_files = 0
        self._reactor_files: set[str] = set()
        self._roots_seen: list[object] = []
        self._rules: list[Rule] = []
        self._returners: set[str] = set()
        self.rules = self._check_master(folder)
        self.beacons = self._check_minion(folder)
        self._check_plugins()
        self.notices += [describe_kept(folder, *each) for each in kept_copies(folder).items()]
        self.notices = list(dict.fromkeys(self.notices))
        self.errors = list({str(error): error for error in self.errors}.values())

    def _check_master(self, folder: Path) -> int:
        config = MasterConfig(MasterSettings(), Paths(folder, folder, folder, folder), [])
        try:
            config = load_master(folder)
            self.errors += startup_errors(config.paths, "master")
            secret_backends(config.paths, config.settings).open_all()
            credentials(config.settings)
            self._returners = destinations(config).returners()
            read_proxies(config)
            read_feeds(config)
            profiles = Profiles(folder)
            for name in profiles.names():
                profiles.get(name)
            for path in files_in(folder / "cloud.maps.d", ".map"):
                profiles.of_map(path)
            api_settings(config).tls_context()
            Authorizer(config.settings, lambda *_: ())
            store_url(config)
            if config.settings.certificates:
                from sentinel.control.access.certificate_issuer import CertificateIssuer

                CertificateIssuer(config.settings.certificates, config.paths.keys)
        except Invalid as error:
            self.errors.append(error)
        loader = RuleLoader(config, last_good="use")
        loaded = loader.load()
        self.errors += [*loaded.errors, *loader.emptied]
        self.errors += playbook_errors(config, loaded.rules.rules)
        self.notices += map(str, missing_states(config, loaded.rules.rules))
        at = Place(str(folder / "master"))
        self.errors += schedule_errors(config.settings.schedule, at, "runner")
        self.errors += ignored_settings(folder, "master")
        self.notices += [*config.notices, *loader.notices]
        self._reactor_files = set(map(os.path.realpath, loader.changes.watched_paths()))
        self._check_trees(config.paths, config.settings)
        self._rules = loaded.rules.rules
        return len(self._rules)

    def _check_trees(self, paths: Paths, settings: SharedSettings) -> None:
        self.errors += nodegroup_errors(settings.nodegroups)
        if (roots := (settings.file_roots, settings.pillar_roots)) not in self._roots_seen:
            self._roots_seen.append(roots)
            trees = TreeChecker(paths, settings, self._reactor_files)
            self.errors += trees.errors
            self.notices += trees.notices
            self.sls_files += trees.files

    def _check_plugins(self) -> None:
        for group in get_args(Group):
            for name in added_modules(group):
                try:
                    load_module(group, name)
                except Invalid as error:
                    self.errors.append(error)

    def _check_minion(self, folder: Path) -> int:
        try:
            config = load_minion(folder)
            self.notices += config.notices
            self.errors += startup_errors(config.paths, "minion")
            self._check_trees(config.paths, config.settings)
            self.errors += schedule_errors(config.settings.schedule, Place(str(folder / "minion")))
        except Invalid as error:
            self.errors.append(error)
        self.errors += policy_errors(folder)
        found = definitions.load(folder, ChangeDetector())
        self._check_parsers(folder, found.parsers)
        self.errors += [*found.unreadable, *found.broken.values()]
        self.errors += [*found.ignored, *ignored_settings(folder, "minion")]
        for rule in self._rules:
            self._check_rule(rule, found.good)
        self.notices += found.notices
        return len(found.good)

    def _check_parsers(self, folder: Path, names: list[str]) -> None:
        """Compile the user's parsers, also those that no beacon uses yet, and try their samples."""
        # nginx stands for all the web servers, to which web.yaml adds.
        names = ["nginx" if name == WEB else name for name in names]
        found = definitions.load(folder, ChangeDetector(), also=names)
        self.errors += filter(None, map(found.broken.get, names))
        for each in map(found.good.get, names):
            if each and isinstance(each.settings, ServiceSettings):
                assert isinstance(each.input, FollowLog)
                samples = (each.settings.parser or {}).get("samples") or []
                self.errors += sample_errors(each.input, samples, each.at)
                self.notices += misspelt_events(each.settings.parser or {})

    def _check_rule(self, rule: Rule, beacons: dict[str, definitions.Definition]) -> None:
        try:
            list(cases_of(rule))
        except Invalid as error:
            self.errors.append(error)
        self.errors += field_errors(rule, beacons)
        self.notices += map(str, unused_returners(rule, self._returners))
        for pattern, unsent in unsent_tags(rule).items():
            # A minion may send tags of its own there.
            if pattern.startswith("sentinel/minion/") and not nearest_sent(pattern):
                self.notices.append(str(unsent))
            else:
                self.errors.append(unsent)


def check(command: Command) -> int:
    command.parse()
    if not (folder := command.folder).is_dir():
        raise Invalid(f"there is no folder {folder}", hint="run `sentinel init`, or pass -c DIR")
    found = ConfigCheck(folder)
    for notice in found.notices:
        tell(f"note: {notice}")
    status = report_errors(found.errors)
    errors = [error.view() for error in found.errors]
    counts = {"rules": found.rules, "beacons": found.beacons, "sls_files": found.sls_files}
    report = normalise({"ok": not errors, **counts, "errors": errors, "notices": found.notices})
    verdict = f"{len(errors)} problem(s)" if errors else "no problems"
    counted = f"{found.rules} rule(s), {found.beacons} beacon(s), {found.sls_files} SLS file(s)"
    command.show(report, [f"{folder}: {counted}, {verdict}"])
    return status
