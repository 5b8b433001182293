from click.testing import CliRunner

from ltdsl.cli import main


def test_each_finding_is_one_workflow_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,b.ltm").write_text("decide art\nmeasure `5% up`\noutcome y\nmodel art ~ `5% up`\n")
    result = CliRunner().invoke(main, ["lint", "--format", "github", "a,b.ltm"])
    (line,) = result.stdout.splitlines()
    assert result.exit_code == 1
    assert line.startswith("::error file=a%2Cb.ltm,line=4,endLine=4,col=13,endColumn=20,title=ltdsl (look-ahead)::")
    assert "uses `5%25 up` before it is measured%0A" in line
