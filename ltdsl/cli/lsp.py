from importlib.util import find_spec

import click


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors always pass it
def lsp() -> None:
    """Serve an editor, on standard input and output: diagnostics, hover, completion and fixes."""
    if find_spec("pygls") is None:
        raise click.ClickException('the language server needs an extra: pip install "ltdsl[lsp]"')
    from ltdsl.editor.server import server

    server.start_io()
