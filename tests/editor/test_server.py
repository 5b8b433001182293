"""A session between pygls' language client and `ltdsl lsp`, in a process of its own."""

import asyncio
import sys
from pathlib import Path

from lsprotocol import types as t
from pygls.lsp.client import LanguageClient

URI = "file:///study.ltm"
DOCUMENT = t.TextDocumentIdentifier(URI)
# The syringe takes two of the protocol's UTF-16 units, and the lines end as on Windows.
SPEC = """each t in 1..3 {
    measure `💉`
    decide art
    measure rash
    event death
}
model art ~ `💉`[..t] + art[..t-1] + rash[..t]
""".replace("\n", "\r\n")
LEAK = t.Range(t.Position(6, 37), t.Position(6, 46))


async def session():
    client, published = LanguageClient("test", "1"), asyncio.Queue()

    @client.feature(t.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def receive(params):
        published.put_nowait(params)

    await client.start_io(sys.executable, "-m", "ltdsl", "lsp", cwd=Path(__file__).parents[2])
    try:
        await client.initialize_async(t.InitializeParams(t.ClientCapabilities()))
        client.initialized(t.InitializedParams())
        return await edit(client, published)
    finally:
        await client.shutdown_async(None)
        client.exit(None)
        await client.stop()


async def edit(client, published):
    client.text_document_did_open(t.DidOpenTextDocumentParams(t.TextDocumentItem(URI, "ltm", 1, SPEC)))
    (leak,) = [found for found in (await published.get()).diagnostics if found.code == "look-ahead"]
    assert (leak.range, leak.severity) == (LEAK, t.DiagnosticSeverity.Error)
    assert [related.location.range.start.line for related in leak.related_information] == [2, 3]

    hover = await client.text_document_hover_async(t.HoverParams(DOCUMENT, LEAK.start))
    assert "the latest known value is `` rash[t-1] ``" in hover.contents.value
    place = await client.text_document_definition_async(t.DefinitionParams(DOCUMENT, LEAK.start))
    assert place.range == t.Range(t.Position(3, 12), t.Position(3, 16))
    assert await client.text_document_hover_async(t.HoverParams(DOCUMENT, t.Position(99, 99))) is None

    items = await client.text_document_completion_async(t.CompletionParams(DOCUMENT, t.Position(6, 39)))
    assert {item.label for item in items if item.label.startswith("rash")} == {"rash[t-1]"}
    assert items[0].text_edit.range == t.Range(LEAK.start, t.Position(6, 39))

    options = t.FormattingOptions(4, True)
    (tidied,) = await client.text_document_formatting_async(t.DocumentFormattingParams(DOCUMENT, options))
    assert "    decide  art\n" in tidied.new_text

    request = t.CodeActionParams(DOCUMENT, LEAK, t.CodeActionContext([leak]))
    (action,) = await client.text_document_code_action_async(request)
    assert list(action.edit.changes[URI]) == [t.TextEdit(LEAK, "rash[..t-1]")]

    for version, text in ((2, SPEC + "mod"), (3, SPEC.replace("rash[..t]", "rash[..t-1]"))):
        change = t.TextDocumentContentChangeWholeDocument(text)
        document = t.VersionedTextDocumentIdentifier(version, URI)
        client.text_document_did_change(t.DidChangeTextDocumentParams(document, [change]))
    while (latest := await published.get()).version < 3:
        pass
    return latest.diagnostics


def test_a_session_finds_a_look_ahead_and_ends_with_it_mended():
    assert len(asyncio.run(asyncio.wait_for(session(), 120))) == 0
