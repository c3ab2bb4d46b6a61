"""The network under evidence: each node is a card with its distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.schema import Discrete, Label
from pgmbayes.inference.answer import Answer
from pgmbayes.inference.evidence import Evidence, code_evidence
from pgmbayes.report.pictures.answers import curve_of
from pgmbayes.report.pictures.chart import AMBER, BLUE, CREAM, FAINT, GREY, INK, MIST, RULE, SKY
from pgmbayes.report.pictures.graphs import chosen_dag, draw_arcs, layout_of
from pgmbayes.report.pictures.lettering import SMALL, shortened, width, wrapped
from pgmbayes.report.pictures.sheet import Box, Frame, Route, Shape, Sheet, Words
from pgmbayes.report.words import apart, likeliest, number, percent, share

PAD, LINE, BAR, VALUE, CURVE = 7.0, 12.5, 56.0, 32.0, 46.0
NARROWEST, STATE_ROOM, MOST_STATES = 124.0, 104.0, 6


@dataclass(frozen=True, eq=False)
class Card:
    """A node's name over its answer or, if it is known, over its value."""

    node: Label
    answer: Answer | None
    value: str
    bars: pd.DataFrame | None
    how: str
    """What the evidence does to the node; empty if nothing."""

    @property
    def states(self) -> list[str]:
        labels = [] if self.bars is None else self.bars.index
        return [shortened(state, STATE_ROOM, SMALL) for state in labels]

    @property
    def hidden(self) -> int:
        if self.answer is None or self.bars is None:
            return 0
        return len(self.answer.states) - len(self.bars)

    @property
    def width(self) -> float:
        states = max((width(state, SMALL) for state in self.states), default=0)
        name = width(shortened(self.node, 1.4 * NARROWEST, bold=True), bold=True)
        return max(NARROWEST, states + BAR + VALUE + 2 * PAD + 5, name + 2 * PAD + 2)

    @property
    def name(self) -> str:
        return wrapped(self.node, self.width - 2 * PAD, 3, bold=True)

    @property
    def head(self) -> float:
        return 22 + 11 * self.name.count("\n")

    @property
    def height(self) -> float:
        if self.bars is None:
            return self.head + (19 if self.answer is None else CURVE)
        return self.head + LINE * (len(self.bars) + bool(self.hidden) + bool(self.how)) + 4


def marginals(
    result: Any,
    *,
    given: Any = None,
    soft: Any = None,
    do: Any = None,
    variables: Any = None,
    prob: float = 0.94,
) -> Sheet:
    """Draw every variable's distribution given the evidence. A posterior's have intervals."""
    known = {"given": given, "soft": soft, "do": do}
    dag, target = chosen_dag(result, variables), getattr(result, "target", None)
    evidence, answers = code_evidence(result.schema, **known), result.marginals(**known, prob=prob)
    dag.remove_edges_from(list(dag.in_edges(set(dag) & evidence.cut)))
    cards = {node: _card(result.schema[node], answers.get(node), evidence) for node in dag}
    layout = layout_of(dag, {n: (card.width, card.height) for n, card in cards.items()}, target)
    told = any(card.how for card in cards.values())
    title = f"Each variable's distribution {'given the' if told else 'before any'} evidence"
    note = _note(list(cards.values()), percent(prob))
    if len(dag) < len(result.schema):
        note = f"These are {len(dag)} of the {len(result.schema):,} variables. {note}"
    sheet = Sheet(title, note, layout.extent)
    dag.add_edges_from([arc for arc in dag.edges if arc[0] != target], color=GREY, weight=1.1)
    draw_arcs(sheet, layout, dag)
    for node, box in layout.boxes.items():
        _draw_card(sheet, box, cards[node], node == target)
    return sheet


def _card(variable: Any, answer: Answer | None, evidence: Evidence) -> Card:
    name = variable.name
    if name in evidence.values:
        code, how = evidence.values[name], "set by do" if name in evidence.cut else "observed"
        if name in evidence.grouped:
            return Card(name, None, f"{evidence.grouped[name].low:.8g}", None, how)
        if isinstance(variable, Discrete):
            return Card(name, None, str(variable.states[code]), None, how)
        return Card(name, None, f"{variable.decode(code):.8g}", None, how)
    if name in evidence.wording and (answer is None or answer.continuous):
        words = evidence.wording[name].replace(str(name), "it", 1)
        return Card(name, None, words, None, "observed")
    if answer is None:
        return Card(name, None, "does not apply", None, "")
    bars = None if answer.continuous else likeliest(answer.table, MOST_STATES)
    if name in evidence.wording:
        return Card(name, answer, "", bars, "observed")
    return Card(name, answer, "", bars, "soft evidence" if name in evidence.likelihoods else "")


def _note(cards: list[Card], level: str) -> str:
    answers = [card.answer for card in cards if card.answer is not None]
    notes = ["Amber cards hold the evidence."] if any(card.how for card in cards) else []
    if any(answer.uncertain and not answer.continuous for answer in answers):
        notes.append(f"Whiskers are {level} credible intervals.")
    if any(answer.censored for answer in answers):
        notes.append("A duration's curve is its chance of lasting, to the end of the follow-up.")
    if any(answer.continuous and not answer.censored for answer in answers):
        notes.append(f"A new value falls in a curve's blue part {level} of the time.")
    return " ".join(notes)


def _draw_card(sheet: Sheet, box: Box, card: Card, is_class: bool) -> None:
    fill, edge = (CREAM, AMBER) if card.how else ("white", INK if is_class else RULE)
    body = Box(box.left + PAD, box.top + card.head, box.width - 2 * PAD, box.height - card.head)
    sheet.add(Frame(box, fill, edge))
    sheet.add(Words(body.left, box.top + card.head / 2 + 1, card.name, bold=True))
    if card.answer is None:
        value = shortened(card.value, body.width - width(card.how, SMALL) - 6)
        sheet.add(Words(body.left, body.top + 7, value))
    elif card.bars is None:
        _draw_curve(sheet, body, card.answer)
    else:
        _draw_bars(sheet, body, card, card.bars)
    if card.how:
        sheet.add(Words(body.right, body.bottom - 11.5, card.how, SMALL, GREY, "right"))


def _draw_bars(sheet: Sheet, body: Box, card: Card, bars: pd.DataFrame) -> None:
    left = body.left + max(width(state, SMALL) for state in card.states) + 5
    bar = body.right - VALUE - left
    for n, (state, row) in enumerate(zip(card.states, bars.itertuples(), strict=True)):
        y = body.top + LINE * (n + 0.45)
        sheet.add(
            Words(body.left, y, state, SMALL),
            Frame(Box(left, y - 4, bar, 8), FAINT, radius=0),
            Frame(Box(left, y - 4, bar * row.probability, 8), SKY, radius=0),
            Words(body.right, y, share(row.probability, 2), SMALL, align="right"),
        )
        if "lower" in bars:
            a, b = left + bar * row.lower, left + bar * row.upper
            ends = [(a, y - 2), (a, y + 2), (a, y), (b, y), (b, y - 2), (b, y + 2)]
            sheet.add(Shape(Route(ends, "MLMLML"), INK, 0.8))
    if card.hidden:
        y, rest = body.top + LINE * (len(bars) + 0.45), 1 - bars["probability"].sum()
        sheet.add(Words(body.left, y, f"{card.hidden:,} more", SMALL, GREY))
        sheet.add(Words(body.right, y, share(max(rest, 0), 2), SMALL, GREY, "right"))


def _draw_curve(sheet: Sheet, body: Box, answer: Answer) -> None:
    (values, heights, inside), base = curve_of(answer), body.bottom - 15
    ends = ["0", number(values[-1])] if answer.censored else apart(*answer.interval())
    x = body.left + body.width * (values - values[0]) / np.ptp(values)
    y = base - (base - body.top) * heights / heights.max()
    for part, fill in ((np.ones_like(inside), MIST), (inside, SKY)):
        outline = [(x[part][0], base), *zip(x[part], y[part], strict=True), (x[part][-1], base)]
        sheet.add(Shape(Route(outline), fill))
    sheet.add(Shape(Route(np.column_stack([x, y])), BLUE, 0.9))
    size = min(SMALL, (body.width / 2 - 2) / max(width(end, 1) for end in ends))
    half = max(width(end, size) for end in ends) / 2
    first = np.clip(x[inside][0], body.left + half, body.left + body.width / 2 - half - 2)
    second = np.clip(x[inside][-1], first + 2 * half + 4, body.right - half)
    for place, end in zip((first, second), ends, strict=True):
        sheet.add(Words(place, base + 7, end, size, GREY, "center"))
