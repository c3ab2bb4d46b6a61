"""The penguins under names that are long, Korean, or look like markup or a formula."""

import pgmbayes as pb

CLASS = "종 <b>$x$</b>"
SCRIPT = "<script>document.title='ran'</script>"
IMAGE = "<img src=x onerror=alert(1)> and a very long tail to this state"
DOLLARS = "cost in $ per $\\frac{ unit"
QUESTION = (
    "How long was the flipper of this bird when it was measured in the field, in millimetres?"
)

COLUMNS = {
    "species": CLASS,
    "island": SCRIPT,
    "bill_length_mm": "부리의 길이 (밀리미터, 현장에서 캘리퍼스로 측정한 값)",
    "bill_depth_mm": DOLLARS,
    "flipper_length_mm": QUESTION,
    "body_mass_g": "a/b",
    "sex": "_" + "W" * 50,
    "year": 0,
}
STATES = {"Adelie": "아델리 펭귄", "Gentoo": "$5 to $10", "Chinstrap": IMAGE}


def renamed_penguins():
    penguins = pb.load_example("penguins")
    return penguins.assign(species=penguins["species"].map(STATES)).rename(columns=COLUMNS)
