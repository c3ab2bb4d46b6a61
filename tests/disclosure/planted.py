"""Invented tables with a planted person, and all the numbers that an output holds."""

import base64
import io
import json
import re
import zipfile
import zlib

import numpy as np
import pandas as pd

HER = {"role": "director", "left": "no", "age": 61.37, "pay": 412_345.67, "bonus": 77_123.45}
DAG = {"role": ["left"], "age": ["left"], "pay": ["left", "role"], "bonus": ["left", "pay"]}
PLAIN = {"transform": None, "continuous": ["age", "pay", "bonus"]}


def staff(**her):
    """Return 300 clerks and engineers, and last their one director."""
    rng = np.random.default_rng(0)
    role = rng.choice(["clerk", "engineer"], 300)
    pay = rng.normal(40_000, 4_000, 300) + 20_000 * (role == "engineer")
    columns = {
        "role": role,
        "left": rng.choice(["no", "yes"], 300, p=[0.7, 0.3]),
        "age": rng.normal(40, 6, 300).round(2),
        "pay": pay.round(2),
        "bonus": (0.1 * pay + rng.normal(0, 500, 300)).round(2),
    }
    return pd.concat([pd.DataFrame(columns), pd.DataFrame([HER | her])], ignore_index=True)


def numbers_in(content):
    """Return every number in nested lists, dicts and arrays."""
    if isinstance(content, dict):
        content = list(content.values())
    if isinstance(content, list):
        return np.concatenate([[], *map(numbers_in, content)])
    if isinstance(content, np.ndarray | int | float):
        return np.ravel(content).astype(float)
    return np.empty(0)


def text_of(path):
    """Return what a reader sees of a page, outside its pictures and scripts."""
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", path.read_text("utf-8"))
    return re.sub(r"<[^>]*>", " ", page)


def printed_numbers(path):
    found = re.findall(r"\d[\d,]*\.?\d*", text_of(path))
    return np.array([float(text.replace(",", "")) for text in found])


def payload_of(path):
    """Return an explorer's description, its networks, and their mean parameters by node."""
    page = path.read_text("utf-8")
    description, packed = (
        json.loads(re.search(rf'(?s)id="{name}">(.*?)</script>', page)[1])
        for name in ("description", "packed")
    )
    members, buffer = (zlib.decompress(base64.b64decode(packed[k])) for k in ("members", "numbers"))
    members = json.loads(members)
    formulas = re.search(r'(?s)id="recorded">(.*?)</script>', page)[1]
    description["formulas"] = [float(x) for x in re.findall(r"-?\d+\.\d+(?:e.\d+)?", formulas)]
    exact = [
        {
            f"{kind} {name}": np.frombuffer(buffer, "<f8", place["length"], place["start"])
            for kind, own in node["sets"].items()
            for name, place in own["arrays"].items()
            if place["encoding"] == "double"
        }
        for member in members
        for node in member["nodes"]
    ]
    return description, members, exact


def document_of(path):
    with zipfile.ZipFile(path) as archive:

        def resolved(value):
            is_array = value.keys() == {"array"}
            return np.load(io.BytesIO(archive.read(value["array"]))) if is_array else value

        return json.loads(archive.read("model.json"), object_hook=resolved)


def in_every_unit(numbers, variables):
    """Return numbers as they are, and as standard units of each of some described variables."""
    scaled = [v["center"] + v["scale"] * numbers for v in variables if "center" in v]
    return np.concatenate([numbers, *scaled])


def holds(numbers, value, tolerance=1e-6):
    return bool((np.abs(numbers - value) <= tolerance * abs(value)).any())
