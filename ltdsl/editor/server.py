"""The language server: it translates between the protocol and the rest of this package."""

import asyncio
from bisect import bisect_left
from functools import lru_cache

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from ltdsl.diagnostics import Diagnostic, Source, Span, SpecError
from ltdsl.editor.completion import completions
from ltdsl.editor.fixes import fixes
from ltdsl.editor.names import declaration_at, description
from ltdsl.lint.check import check
from ltdsl.syntax.files import with_plain_newlines
from ltdsl.syntax.layout import formatted
from ltdsl.util.version import __version__

_PAUSE = 0.15  # seconds without typing, before a changed spec is checked
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}

# A spec is small, so the editor sends all of it at each change.
server = LanguageServer("ltdsl", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
_checked = lru_cache(maxsize=4)(check)


def _source(uri: str) -> Source:
    """Neither line endings nor a byte-order mark, as a space, move a line or a column."""
    return with_plain_newlines(uri, server.workspace.get_text_document(uri).source.replace("\ufeff", " "))


def _units(text: str) -> int:
    return int(server.workspace.position_codec.client_num_units(text))


def _offset(source: Source, position: types.Position) -> int:
    *above, line = source.text.split("\n")[: position.line + 1]
    column = bisect_left(range(len(line)), position.character, key=lambda end: _units(line[:end]))
    return sum(len(earlier) + 1 for earlier in above) + column


def _range(span: Span) -> types.Range:
    text = span.source.text

    def position(offset: int) -> types.Position:
        return types.Position(text.count("\n", 0, offset), _units(text[text.rfind("\n", 0, offset) + 1 : offset]))

    return types.Range(position(span.start), position(span.end))


def _as_protocol(found: Diagnostic, source: Source) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(types.Location(source.name, _range(label.span)), label.text)
        for label in found.related
    ]
    return types.Diagnostic(
        range=_range(found.span or Span(source, 0, 0)),
        message=found.in_words(),
        severity=_SEVERITIES[found.severity],
        code=found.code,
        source="ltdsl",
        related_information=related,
    )


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def publish(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    source = _source(params.text_document.uri)
    found = [_as_protocol(diagnostic, source) for diagnostic in _checked(source).diagnostics]
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(source.name, found, params.text_document.version)
    )


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
async def publish_after_a_pause(params: types.DidChangeTextDocumentParams) -> None:
    await asyncio.sleep(_PAUSE)
    if server.workspace.get_text_document(params.text_document.uri).version == params.text_document.version:
        publish(params)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def withdraw(params: types.DidCloseTextDocumentParams) -> None:
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    source = _source(params.text_document.uri)
    if not (found := declaration_at(source, _offset(source, params.position))):
        return None
    used, declared, statement = found
    text = description(_checked(source).program, declared, statement)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), _range(used.span))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def definition(params: types.DefinitionParams) -> types.Location | None:
    source = _source(params.text_document.uri)
    found = declaration_at(source, _offset(source, params.position))
    return types.Location(source.name, _range(found[1].span)) if found else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["["]))
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    source = _source(params.text_document.uri)
    offset = _offset(source, params.position)
    start, offers = completions(source.text, offset)
    typed = _range(Span(source, start, offset))
    return [
        types.CompletionItem(
            label=offer.text,
            kind=types.CompletionItemKind[offer.kind],
            detail=offer.detail or None,
            sort_text=f"{rank:06}",
            text_edit=types.TextEdit(typed, offer.text),
        )
        for rank, offer in enumerate(offers)
    ]


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
def quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
    source = _source(params.text_document.uri)
    start, end = (_offset(source, position) for position in (params.range.start, params.range.end))
    return [
        types.CodeAction(
            title=fix.title,
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[_as_protocol(found, source)],
            is_preferred=found.fix is not None,
            edit=types.WorkspaceEdit({source.name: [types.TextEdit(_range(fix.span), fix.text)]}),
        )
        for found in _checked(source).diagnostics
        if found.span and found.span.start <= end and start <= found.span.end
        for fix in fixes(found)
    ]


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def format_document(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    source = _source(params.text_document.uri)
    try:
        text = formatted(source)
    except SpecError:  # its diagnostics are on the screen already
        return []
    return [types.TextEdit(_range(Span(source, 0, len(source.text))), text)] * (text != source.text)
