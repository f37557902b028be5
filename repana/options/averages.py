"""Parse the option `average_layers`."""

from typing import Any

from repana._utils.errors import RepanaError, option
from repana.options.declaration import split_list

NO_AVERAGES = "none"


def parse_averages(value: Any) -> tuple[str, ...]:
    """Return each average with its layers in ascending order, and `final` last.

    >>> parse_averages("final + 1, 12+9+10")
    ('1+final', '9+10+12')
    """
    averages = split_list(value)
    if averages == (NO_AVERAGES,):
        return averages
    parsed = []
    for average in averages:
        names = [name.strip() for name in average.split("+")]
        layers = [*map(str, sorted({int(name) for name in names if name.isdecimal()})), *({"final"} & set(names))]
        if len(layers) != len(names) or len(layers) < 2:
            raise RepanaError(
                f"{option('average_layers', average)}: not an average of different layers.",
                hint=f"Join two or more with +, as in 1+final, or pass only {NO_AVERAGES}.",
            )
        parsed.append("+".join(layers))
    return split_list(parsed)
