"""Renders the Jinja of SLS files and file templates, as text."""

import posixpath
from collections import ChainMap
from collections.abc import MutableMapping
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from sentinel.core.config.yamlfile import decode_text
from sentinel.core.render.binding import Slot, bind_text
from sentinel.core.render.bytecode import cached_code
from sentinel.core.render.line_map import MARK_FILTER, LineMap, LineMarker
from sentinel.core.render.salt_dialect import MAX_OUTPUT_LENGTH, SaltEnvironment
from sentinel.core.render.salt_variable import SaltVariable
from sentinel.core.secrets.backend import SecretUnavailable
from sentinel.model.errors import Invalid, Place, Refused, SentinelError, Transient, explain
from sentinel.model.provenance import mark_host_text
from sentinel.model.values import Data
from sentinel.plugin.context import Context, ServedFile
from sentinel.plugin.host import RemoteHost

if TYPE_CHECKING:
    from sentinel.core.render.event_text import SealingEnvironment

#: These pass values on without reading them, so sealed text in a mapping can stay sealed.
_PASS_THROUGH_MODULES = ("config", "defaults", "grains", "log", "pillar")
_PASS_THROUGH_FUNCTIONS = ("slsutil.merge", "slsutil.merge_all", "slsutil.update")
_GRAIN_FUNCTIONS = ("grains.get", "grains.item", "grains.items", "config.get", "config.option")
#: These too never return text from an SSH host or from another minion.
_TRUSTED_FUNCTIONS = ("match.", "secret.get", "slsutil.", "sys.", "test.")


class Rendered(NamedTuple):
    """A template's output, before any untrusted text is put back."""

    text: str
    #: For each line of the output, the line of the template that made it.
    lines: list[int]
    #: What its placeholders stand for, if there is an event's text or an SSH host's.
    slots: list[Slot]


def read_served(file: ServedFile, name: str) -> str:
    return decode_text(file.chunks(), name)


def _file_variables(path: str) -> Data:
    folder = posixpath.dirname(path)
    return {"tplfile": path, "tpldir": folder or ".", "tpldot": folder.replace("/", ".")}


def _compile(environment: SaltEnvironment, source: str, path: str, traced: bool) -> CodeType:
    tree = environment.rewritten(environment.parse(source, path, path))
    environment.filters.setdefault(MARK_FILTER, jinja2.pass_context(lambda _, span: None))
    tree = LineMarker().visit(tree) if traced else tree
    tree.set_environment(environment)
    return environment.compile(tree, path, path)


@cache
def _compiler(sealing: bool) -> SaltEnvironment:
    if not sealing:
        return SaltEnvironment()
    from sentinel.core.render.event_text import SealingEnvironment

    return SealingEnvironment()


@lru_cache(maxsize=512)
def _compiled(source: str, path: str, traced: bool, sealing: bool, folder: Path | None) -> CodeType:
    def compile() -> CodeType:
        return _compile(_compiler(sealing), source, path, traced)

    key = f"{traced} {sealing} {path!r} {source}"
    return cached_code(folder, key, compile) if folder else compile()


class _Rendering(jinja2.BaseLoader):
    """One run of one template, with all that it imports."""

    def __init__(
        self, ctx: Context, variables: Data, *, for_yaml: bool, seals_grains: bool = False
    ) -> None:
        """With `seals_grains`, a minion's grains are untrusted text, like an SSH host's answers."""
        self._ctx = ctx
        self._seals_grains = seals_grains
        self._seals: SealingEnvironment | None = None
        #: The file name for error messages, by the name that Jinja uses.
        self._display_names: dict[str, str] = {}
        distrusts_host = seals_grains or isinstance(ctx.host, RemoteHost)
        if ctx.job.from_event or distrusts_host:
            from sentinel.core.render import event_text

            self._seals = event_text.SealingEnvironment()
            self._seals.for_yaml = for_yaml
            self._seals.distrusts_host = distrusts_host
            self._seals.marks_plain_words = ctx.marks_plain_words
        self._environment = self._seals or SaltEnvironment()
        self._environment.loader = self
        scope = ctx.scope
        # Another file may have made the variables from grains.
        mark = mark_host_text if seals_grains else lambda value: value
        unsealed = {"grains": mark(ctx.grains), "pillar": ctx.pillar, **mark(variables)}
        self._variables = {
            "salt": SaltVariable(self._call),
            "opts": {**ctx.options, "test": scope.test},
            "saltenv": scope.saltenv,
            "sls": scope.sls,
            **{name: self._seal(value) for name, value in unsealed.items()},
        }

    def _seal(self, value: Any) -> Any:
        return self._seals.sealed(value) if self._seals else value

    def _call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, jinja2.Undefined):
                value._fail_with_undefined_error()
        if not (seals := self._seals):
            return self._ctx.call(function, *args, **kwargs)
        if (
            function.partition(".")[0] in _PASS_THROUGH_MODULES
            or function in _PASS_THROUGH_FUNCTIONS
        ):
            args = tuple(seals.opened(arg) if isinstance(arg, str) else arg for arg in args)
            if not function.startswith(("grains.set", "grains.append")):
                value = self._ctx.call(function, *args, **kwargs)
                returns_grains = self._seals_grains and function in _GRAIN_FUNCTIONS
                return seals.sealed(mark_host_text(value) if returns_grains else value)
        call = self._call_and_mark_host_text if seals.distrusts_host else self._ctx.call
        return seals.call_opened(call, function, *args, **kwargs)

    def _call_and_mark_host_text(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        value = self._ctx.call(function, *args, **kwargs)
        path = str(args[0] if args else kwargs.get("path"))
        is_served = function == "cp.get_file_str" and path.startswith("salt://")
        if is_served or function.startswith(_TRUSTED_FUNCTIONS):
            return value
        if isinstance(value, bytes):
            raise Refused("a template cannot take bytes from an SSH host", hint="read it as text")
        return mark_host_text(value)

    def _template(self, source: str, path: str, *, traced: bool = False) -> jinja2.Template:
        environment = self._environment
        if self._seals and (sealed := self._seals.sealed(source)) is not source:
            code = _compile(self._seals, sealed, path, traced)
        else:
            # Only what came from the file server is kept on disk: other text may hold secrets.
            served = self._display_names.get(path, "").startswith("salt://")
            folder = self._ctx.cache_dir / "files" if served else None
            code = _compiled(source, path, traced, bool(self._seals), folder)
        names = ChainMap(_file_variables(path), self._variables, environment.globals)
        return environment.template_class.from_code(environment, code, names)

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        real_name = self._seals.opened(name) if self._seals else name
        if not (file := self._ctx.files.find(real_name, self._ctx.scope.saltenv)):
            raise jinja2.TemplateNotFound(name)
        self._display_names[name] = file.shown
        return self._template(read_served(file, file.shown), name)

    def run(self, source: str, path: str, shown: str, *, traced: bool) -> Rendered:
        self._display_names[path] = shown
        trace, chunks, length = LineMap(), [], 0
        self._environment.filters[MARK_FILTER] = jinja2.pass_context(lambda _, at: trace.mark(at))
        try:
            template = self._template(source, path, traced=traced)
            for chunk in template.generate({**_file_variables(path), **self._variables}):
                chunks.append(chunk)
                if traced:
                    trace.add(chunk)
                if (length := length + len(chunk)) > MAX_OUTPUT_LENGTH:
                    raise Invalid(f"the template makes more than {MAX_OUTPUT_LENGTH >> 20} MiB")
        except Transient:
            raise
        except Exception as error:
            raise self._locate_error(error, shown) from None
        # Jinja drops a last line break, whatever stands before it.
        text = "".join(chunks) + ("\n" if source.endswith("\n") else "")
        return Rendered(text, trace.lines, self._seals.slots if self._seals else [])

    def _locate_error(self, error: Exception, shown: str) -> SentinelError:
        frame, at = error.__traceback__, Place(shown)
        while frame:
            if name := self._display_names.get(frame.tb_frame.f_code.co_filename):
                at = Place(name, frame.tb_lineno)
            frame = frame.tb_next
        if isinstance(error, jinja2.TemplateSyntaxError):
            at = Place(self._display_names.get(error.filename or "", shown), error.lineno)
            return Invalid(f"not a valid template: {error.message}", at=at)
        if isinstance(error, jinja2.TemplateNotFound):
            return Invalid(f"there is no file {error.name} to import", at=at)
        if isinstance(error, jinja2.UndefinedError):
            return Invalid(str(error), at=at)
        if not isinstance(error, SentinelError):
            return Invalid(f"the template failed: {explain(error)[:300]}", at=at)
        if error.at and error.at.file:
            at = error.at._replace(file=self._display_names.get(error.at.file, error.at.file))
        kind = type(error) if isinstance(error, Refused | SecretUnavailable) else Invalid
        return kind(error.message, hint=error.hint, at=at)


def render_for_yaml(
    ctx: Context, source: str, path: str, shown: str, variables: Data, *, seals_grains: bool
) -> Rendered:
    rendering = _Rendering(ctx, variables, for_yaml=True, seals_grains=seals_grains)
    return rendering.run(source, path, shown, traced=True)


def render_text(ctx: Context, source: str, name: str, variables: Data) -> str:
    path = name.removeprefix("salt://").partition("?")[0]
    rendered = _Rendering(ctx, variables, for_yaml=False).run(source, path, name, traced=False)
    return bind_text(rendered.text, rendered.slots) if rendered.slots else rendered.text
