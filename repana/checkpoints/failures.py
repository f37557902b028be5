"""Turn the failures of transformers and the hub into one-line errors, and silence their logs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from repana._utils.errors import RepanaError, first_line, option
from repana.checkpoints.hub import hub_error

_MODEL_PARTS = ("files", "model", "weights", "adapter")


@contextmanager
def explaining_failures(name: str, part: str, revision: str | None = None) -> Iterator[None]:
    """Replace any error inside the block with a `RepanaError` that names the checkpoint, the cause and a remedy.

    Args:
        name: The checkpoint's folder or hub name.
        part: What is being loaded, such as "model" or "tokenizer".
        revision: The hub revision that was asked for.
    """
    try:
        yield
    except RepanaError as error:
        raise RepanaError(error.message if name in str(error) else f"{name}: {error.message}", error.hint) from None
    except Exception as error:  # each file format and model family fails in its own way
        if "trust_remote_code" in str(error):
            raise needs_remote_code(name) from None
        if explained := hub_error(name, revision, error):
            raise explained from error
        if isinstance(error, ImportError):
            hint = "Install the package that it needs."
        elif isinstance(error, OSError) and error.errno:
            hint = "Fix that, and try again."
        elif part in _MODEL_PARTS:
            hint = "Check that its files are complete and belong together."
        else:
            hint = f"Name one with {option('tokenizer')}."
        raise RepanaError(f"{name}: cannot load the {part} ({first_line(error)}).", hint) from error


def needs_remote_code(name: str, detail: str = "") -> RepanaError:
    """Build the error for a checkpoint that cannot be loaded without running its own code."""
    return RepanaError(
        f"{name}: needs to run custom code{f' ({detail})' if detail else ''}.",
        hint=f"If you trust it, pass {option('trust_remote_code', True)} where that option is available.",
    )


def abbreviate(names: Sequence[str]) -> str:
    """List the first three names, and count the rest."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' log and progress bars. Its report on an unused head would only confuse."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
