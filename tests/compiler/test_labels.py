import pytest

from ltdsl.diagnostics import Source
from ltdsl.lint.check import check
from ltdsl.syntax.layout import formatted

SPEC = """baseline sex, label
decide   a
outcome  y
regime above(x in 1, 2.5; z in 3): a = label > x + z
estimate above
variant "other" { regime all: a = 1 }
"""


def test_labels_of_variables_levels_and_families():
    lines = 'label sex "Sex": "F" = "Female", -1 = "Unknown"\nlabel a: 1 = "Treated"\nlabel above "Above {x}"\n'
    lines += 'label all "Everyone"\nlabel label "A name too"\n'
    labels = check(Source("s", SPEC + lines)).program.labels
    assert labels["sex=F"] == "Female" and labels["sex=-1"] == "Unknown" and labels["a=1"] == "Treated"
    assert labels["above(2.5, 3)"] == "Above 2.5 (3)" and "a" not in labels and labels["all"] == "Everyone"
    assert formatted(Source("s", lines)) == lines


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ('label sexx "Sex"', "unknown-name"),
        ('label sex "Sex"\nlabel sex "Gender"', "duplicate"),
        ('label sex: 1 = "Male", 1 = "Female"', "duplicate"),
        ('label sex "a"', "duplicate"),
        ('label sex "It"\nlabel a "It"', "duplicate"),
        ("label sex", "syntax"),
    ],
)
def test_a_wrong_label_is_refused(lines, code):
    assert code in [found.code for found in check(Source("s", SPEC + lines)).diagnostics]
