"""nbval with a stated tolerance on measurements. Every other character of a stored output must match exactly.

A decimal number may differ from the stored one by one unit in its last place, or by 0.2%, whichever is more. Integers,
dates, times, versions and section numbers must be equal. Figures are not compared.
"""

import re

from nbval.plugin import IPyNbCell

RELATIVE_TOLERANCE = 0.002
LABELS = "version|python|pytorch|torch|numpy|pandas|scipy|scikit-learn|windlib|section|table|figure|equation|doi"
EXACT_PATTERNS = (
    r"(?:\d{4}-\d\d-\d\d|\d+\.\d+\.\d+)[ T]\d\d?\.[0-5]\d\b",  # 28.07.2021 12.30
    r"\d+(?:\.\d+){2,}",  # 28.07.2021, 3.15.1
    r"\d+:\d\d(?::\d\d)?\.\d+",  # 12:30:05.25
    r"\d+\.\d\d ?(?:[ap]m|UTC|CES?T)\b",  # 12.30 pm
    r"0\d+\.\d+",  # 07.2021, 08.30
    r"1[0-2]\.(?:19|20)\d\d\b",  # 11.2021
    r"[1-3]\d\.(?:0\d|1[0-2])\.",  # 28.07.
    r"(?:[a-z_]|==|§ ?)\d+(?:\.\d+)+",  # v1.2, python3.15, torch==2.16
    rf"\b(?:{LABELS})s?:? \d+(?:\.\d+)+",  # Python 3.15, section 3.1
)
NUMBER = re.compile(rf"[-+]?(?:{'|'.join(EXACT_PATTERNS)}|\d+\.(?P<decimals>\d+))", re.IGNORECASE)
DOWNLOAD_LINK = re.compile(r'href="data:text/csv;[^"]*"')
compare_exactly = IPyNbCell.compare_outputs


def find_texts(outputs):
    """Yield (mapping, key) for every text in a cell's outputs."""
    for output in outputs:
        if "text" in output:
            yield output, "text"
        yield from ((output["data"], key) for key in sorted(output.get("data", ())) if key.startswith("text/"))


def apply_tolerance(actual, stored):
    """Return the `actual` text, with each measurement that is within tolerance replaced by the `stored` one."""
    stored_numbers = NUMBER.finditer(stored)

    def replace_number(number):
        expected = next(stored_numbers, number)
        if not (number["decimals"] and expected["decimals"]):
            return number[0]
        tolerance = max(1.01 * 10 ** -len(expected["decimals"]), RELATIVE_TOLERANCE * abs(float(expected[0])))
        return expected[0] if abs(float(number[0]) - float(expected[0])) <= tolerance else number[0]

    return NUMBER.sub(replace_number, actual)


def compare_within_tolerance(self, test, ref, skip_compare=None):
    for (actual, key), (stored, stored_key) in zip(find_texts(test), find_texts(ref), strict=False):
        stored[stored_key] = DOWNLOAD_LINK.sub("", stored[stored_key])
        actual[key] = apply_tolerance(DOWNLOAD_LINK.sub("", actual[key]), stored[stored_key])
    return compare_exactly(self, test, ref, skip_compare)


IPyNbCell.compare_outputs = compare_within_tolerance
