import pytest

from pgmbayes.report.pictures.lettering import shortened, width, wrapped
from pgmbayes.report.words import apart, for_reader, number, share


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.05233, "0.05233"),
        (-117.687, "−117.7"),
        (260792.8, "260,793"),
        (9.99999, "10.00"),
        (0.0, "0"),
        (3.2e-9, "3.200e−09"),
        (float("inf"), "∞"),
        (float("nan"), "–"),
    ],
)
def test_numbers(value, text):
    assert number(value) == text


def test_close_numbers_get_the_digits_that_tell_them_apart():
    assert apart(1e9 + 37.2, 1e9 + 37.9) == ["1,000,000,037.20", "1,000,000,037.90"]
    assert apart(2877.3, 4384.1) == ["2,877", "4,384"]


def test_a_probability_is_never_rounded_to_impossible_or_certain():
    assert [share(p, 2) for p in (0, 1e-9, 0.5, 0.9999, 1)] == [
        "0.00",
        "<0.01",
        "0.50",
        ">0.99",
        "1.00",
    ]


def test_long_names_keep_their_ends():
    first, second = (shortened(f"answer to the long question number {n}", 90) for n in (17, 18))
    assert first.startswith("answer")
    assert (first[-2:], second[-2:]) == ("17", "18")
    assert 75 < width(first) <= 90


def test_lines_break_between_words_and_lose_nothing_that_fits():
    text = "dependence(bill_length_mm, body_mass_g) of all penguins"
    lines = wrapped(text, 150, 4).split("\n")
    assert " ".join(lines) == text
    assert max(map(width, lines)) <= 150


def test_a_name_of_any_length_or_content_is_one_short_line():
    assert width(shortened("line\nbreak\x00" * 50_000, 100)) <= 100
    assert shortened("a\tb\x07", 100) == "a b<U+0007>"


def test_a_page_quotes_no_sentence_about_code_and_takes_no_name_for_code():
    kept = "It doesn't suit 'a=b. model.c()', by 1.5 times."
    advice = ["Pass transform='auto'.", "Run pb.check, and wait.", "summary() has them all."]
    assert (
        for_reader(f"{kept} {advice[0]} It is rough. {advice[2]}", advice[1])
        == "It doesn't suit a=b. model.c(), by 1.5 times. It is rough."
    )
