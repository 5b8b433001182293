"""For MkDocs: make pages of the README and the examples, and fit pages that are written for a checkout to the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
LANGUAGES = {".ltm": "ltm", ".py": "python"}


def on_files(files, config):
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    readme = re.sub(r"\]\((specs|examples)\)", "](examples.md)", readme)
    examples = "# Example studies\n\nEach runs as it stands, from a checkout.\n"
    for path in [*sorted(ROOT.glob("specs/*.ltm")), ROOT / "examples" / "nhefs.py"]:
        examples += f"\n## {path.stem}\n\n`{path.relative_to(ROOT).as_posix()}`\n\n"
        examples += f"```{LANGUAGES[path.suffix]}\n{path.read_text(encoding='utf-8')}```\n"
    files.append(File.generated(config, "index.md", content=readme))
    files.append(File.generated(config, "examples.md", content=examples))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"(?m)^(```\w+) .*$", r"\1", markdown)  # what follows a fence's language is for the tests
    return re.sub(r"\]\(\.\./(?:specs|examples)/([\w-]+)\.\w+\)", r"](examples.md#\1)", markdown)
