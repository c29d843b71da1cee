"""The steps from a root folder to an image. They work on a copy, and any failure stops them."""

import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sentinel.cli.commands.image import identity
from sentinel.cli.commands.image.chroot import ImageContext, ImageHost
from sentinel.cli.commands.image.export import digest_of, run_tool, write_oci, write_tar
from sentinel.cli.commands.image.identity import find_leaks
from sentinel.core.atomic_write import move_into_place
from sentinel.core.config.schema import lower_keys
from sentinel.core.config.settings import MinionConfig
from sentinel.core.config.yamlfile import read_mapping
from sentinel.core.secrets.masking import known_secrets
from sentinel.model.errors import Invalid, Refused, SentinelError, suggest
from sentinel.model.jobs import Result
from sentinel.model.values import Data
from sentinel.plugin.registry import find_function

#: Debian's packages ask this script before they start a service.
_START_NOTHING = b"#!/bin/sh\nexit 101\n"
_SHOWN = 20


class Recipe(NamedTuple):
    root: Path
    file: Path
    #: None to apply the top file's states.
    states: list[str] | None
    baseline: list[str]
    enforce: bool
    waived: list[str]
    kept: list[str]
    #: None for a plain tar.
    oci_tag: str | None


def _check_recipe(recipe: Recipe) -> None:
    root, file = recipe.root, recipe.file
    if os.geteuid():
        raise Refused("baking needs root, for chroot and for the files' owners")
    if not (root / "etc/passwd").exists():
        raise Invalid(f"{root} is not a system's root: it has no etc/passwd")
    if file.is_relative_to(root):
        raise Invalid(f"{file} is inside the root", hint="bake a folder, and write beside it")
    if os.path.lexists(file):
        raise Invalid(f"{file} exists", hint="remove it, or choose another name")
    if not file.parent.is_dir():
        raise Invalid(f"there is no folder {file.parent}")
    pythons = ("usr/bin/python3", "usr/local/bin/python3", "usr/libexec/platform-python")
    if not any(os.path.lexists(root / each) for each in pythons):
        raise Invalid(f"{root} has no Python 3", hint="give debootstrap --include=python3")


def _run(config: MinionConfig, host: ImageHost, work: Path, name: str, *args: Any) -> Result:
    host.identity()  # Enter the root first, so that a failure is not blamed on a state file.
    return find_function("local", name).execute(ImageContext(config, host, work), list(args), {})


def _refusal(problem: str, lines: list[str], hint: str) -> SentinelError:
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return SentinelError("\n  ".join([f"{problem}:", *lines[:_SHOWN], *more]), hint=hint)


def _check_baseline(result: Result, waived: list[str]) -> Data:
    if not isinstance(controls := result.value, dict):
        raise Invalid(f"the baseline cannot be run: {controls}")
    if unknown := [each for each in waived if each not in controls]:
        raise Invalid(f"there is no control {unknown[0]}", hint=suggest(unknown[0], controls))
    failed = {name for name, found in controls.items() if found["status"] in ("fail", "error")}
    if lines := [f"{name}: {controls[name]['detail']}" for name in sorted(failed - {*waived})]:
        hint = "--enforce corrects most; fix the rest in your states, or --waive them"
        raise _refusal("the image fails its baseline", known_secrets().mask(lines), hint)
    return {name: "waived" if name in failed else each["status"] for name, each in controls.items()}


def _require_no_name(host: ImageHost, work: Path) -> None:
    """Raise if the image still sets an id or a token, in a spelling that `strip` missed."""
    for path in identity.settings_files(host):
        (copy := work / os.path.basename(path)).write_bytes(host.read(path))
        if own := {"id", "enrol_token"} & lower_keys(read_mapping(copy)).keys():
            raise SentinelError(f"{path} in the image sets {min(own)}", hint="take it out")


def bake(config: MinionConfig, recipe: Recipe, show_states: Callable[[Any], None]) -> Data:
    _check_recipe(recipe)
    with tempfile.TemporaryDirectory(prefix=".bake-", dir=recipe.file.parent) as folder:
        root, draft = Path(folder, "root"), Path(folder, "image")
        (work := Path(folder, "work")).mkdir()
        run_tool("cp", "--archive", "--one-file-system", "--reflink=auto", recipe.root, root)
        resolver = file.read_bytes() if (file := Path("/etc/resolv.conf")).exists() else b""
        with (
            closing(ImageHost(root)) as host,
            host.temporary_file("/usr/sbin/policy-rc.d", _START_NOTHING, 0o755),
            host.temporary_file("/etc/resolv.conf", resolver, 0o644),
        ):
            result = _run(config, host, work, "state.apply", *filter(None, [recipe.states]))
        show_states(known_secrets().mask(result.value))
        if result.status != "ok":
            raise SentinelError("a state failed, so no image was written")
        # Enter the root again, so that no process that a state left running can still write.
        with closing(ImageHost(root)) as host:
            function = "compliance.enforce" if recipe.enforce else "compliance.check"
            checked = _run(config, host, work, function, recipe.baseline, "/")
            controls, stripped = _check_baseline(checked, recipe.waived), list(identity.strip(host))
            _require_no_name(host, work)
        if found := list(find_leaks(root, recipe.kept)):
            hint = "let each machine make or fetch its own when it starts, or --keep the file"
            raise _refusal("no image was written, since all its machines would share", found, hint)
        if recipe.oci_tag:
            write_oci(root, draft, recipe.oci_tag)
        else:
            write_tar(root, draft)
        draft.chmod(0o600)
        facts = {"file": str(recipe.file), "digest": digest_of(draft), "size": draft.stat().st_size}
        move_into_place(draft, recipe.file)
    return facts | {"controls": controls, "stripped": stripped}
