import pytest

from pgmbayes.cli.flags import KEYWORDS, in_flags
from pgmbayes.cli.parser import build_parser


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        (
            "Pass empty={'age': ['not known', -9]}, or discrete=['age'].",
            "Pass --empty 'age=not known' age=-9, or --discrete age.",
        ),
        ("Pass target=, or use method='hill-climb'.", "Pass --target, or use --method hill-climb."),
        ("Pass header=False, or else header=1.", "Pass --no-header, or else --header 1."),
        ("Pass bins={'a]b': 5} or decimal=','.", "Pass --bins 'a]b=5' or --decimal ,."),
        ('Use missing="marginalize" or rows=True.', "Use --missing marginalize or --rows."),
        (
            "class_prior needs rows, or levels={'a': [..., 1]}.",
            "--class-prior needs rows, or --levels a=...,1.",
        ),
        ("The file's 'bins=3' has the row text=a.", "The file's 'bins=3' has the row text=a."),
    ],
)
def test_advice_names_the_flag(python, shell):
    assert in_flags(python) == shell


def test_every_translated_keyword_is_a_flag():
    commands = (["fit", "t"], ["query", "m", "v"], ["predict", "m", "t"])
    flags = {name for command in commands for name in vars(build_parser().parse_args(command))}
    assert set(KEYWORDS) <= flags
