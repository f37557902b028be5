"""Every option, declared once, without importing torch.

An option is a field of a `TypedDict` group, annotated with an `Option`. The flags, the Python signatures, the
docstrings and the reference page are all derived from it. The keys of a training recipe are in `repana.training.keys`.

Examples:
    >>> resolve({"words": "is, are"}, StudyOptions)["words"]
    ('is', 'are')
    >>> OPTIONS["subwords"].default
    'mean'
"""

from repana.options.declaration import (
    Folder,
    Names,
    Option,
    check_names,
    dataclass_of,
    declarations,
    resolve,
    split_list,
    take,
)
from repana.options.groups import (
    MODEL_POOLING,
    POOLINGS,
    SITES,
    CorpusSource,
    InputOptions,
    ReadingOptions,
    TaggingOptions,
)
from repana.options.studies import RunOptions, StudyOptions

OPTIONS = declarations(RunOptions)
"""The options of a run, by name."""

__all__ = [
    "MODEL_POOLING",
    "OPTIONS",
    "POOLINGS",
    "SITES",
    "CorpusSource",
    "Folder",
    "InputOptions",
    "Names",
    "Option",
    "ReadingOptions",
    "RunOptions",
    "StudyOptions",
    "TaggingOptions",
    "check_names",
    "dataclass_of",
    "declarations",
    "resolve",
    "split_list",
    "take",
]
