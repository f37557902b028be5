"""From a checkpoint and a corpus to tables, figures and a report."""

import gc
import os
import platform
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from repana.corpus.load import CorpusSource
from repana.errors import RepanaError
from repana.files import locked
from repana.report.page import write_report
from repana.report.run import RUN, Run
from repana.states.checkpoint import Address, CheckpointSource
from repana.states.layers import choose_layers, parse_layers
from repana.states.store import STORE, Store
from repana.studies import STUDIES, choose_studies
from repana.studies.subject import Settings, Subject
from repana.version import __version__
from repana.workflows.capture import planned_capture
from repana.workflows.options import InputOptions, Inputs, require_at_least
from repana.workflows.places import default_folder, slug

DEFAULT_MAX_TOKENS = 100_000
