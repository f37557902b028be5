"""Fetch files from the Hugging Face hub, and explain why a request to it failed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from repana._utils.errors import RepanaError, first_line


def fetch_first(name: str, revision: str | None, files: Sequence[str], required: bool) -> Path | None:
    """Download the first of `files` that a repository has, or take it from the local cache.

    Args:
        name: The repository, such as `openai-community/gpt2`.
        revision: A branch, tag or commit, or None for the main branch.
        files: File names, in order of preference.
        required: Whether to raise when the hub is unreachable and none of the files is cached. Otherwise the files
            count as absent, so that a cached model loads offline.

    Returns:
        The path in the cache, or None if the repository has none of the files.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    for file in files:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except RemoteEntryNotFoundError:
            continue
        except LocalEntryNotFoundError as error:
            if _status(error) == 404:  # a mirror reports an absent file without the hub's own error code
                continue
            # The client has already retried, so the other files are looked up in the cache alone.
            entries = [try_to_load_from_cache(name, other, revision=revision) for other in files]
            if cached := [entry for entry in entries if isinstance(entry, str)]:
                return Path(cached[0])
            known_to_be_absent = None not in entries
            if known_to_be_absent or (not required and _status(error) is None):
                return None
            raise
    return None


def hub_error(name: str, revision: str | None, error: BaseException) -> RepanaError | None:
    """Build an error that gives the cause of a failed hub request, or return None if the hub is not the cause.

    transformers wraps the hub client's errors in a general `OSError`, so the whole chain of causes is searched.
    """
    from huggingface_hub import errors, is_offline_mode

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in _causes(error))

    status = _status(error)
    if caused_by(errors.HFValidationError):
        cause, hint = "no such folder, and it is not a valid name on the hub", "Check the path."
    elif caused_by(errors.GatedRepoError):
        cause = "the repository is gated, and " + ("you are not logged in" if status == 401 else "you have no access")
        hint = f"Request access at https://huggingface.co/{name}, and log in with that account (hf auth login)."
    elif caused_by(errors.RevisionNotFoundError):
        cause = f"the repository has no revision {revision or 'main'}"
        hint = f"Its branches and tags are listed at https://huggingface.co/{name}."
    elif caused_by(errors.RepositoryNotFoundError) or (status == 404 and not caused_by(errors.EntryNotFoundError)):
        cause = "no such folder, and the hub shows no model of that name"
        hint = "Check the spelling, and log in (hf auth login) if the repository is private."
    elif status == 401:
        cause = "the hub needs a valid access token (HTTP 401)"
        hint = "Log in (hf auth login), and check that HF_TOKEN does not hold an expired token."
    elif status == 403:
        cause = "no such folder, and access to it on the hub is forbidden (HTTP 403)"
        hint = "Check that your token may read this repository, and that no proxy blocks it."
    elif status == 429:
        cause = "the hub's rate limit was reached (HTTP 429)"
        hint = "Wait a few minutes and try again. Logging in (hf auth login) raises the limit."
    elif status is not None and status >= 500:
        cause, hint = f"the hub had a server error (HTTP {status})", "Try again later."
    elif caused_by(errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) and is_offline_mode():
        cause = "no such folder, and its files are not in the cache while offline mode is on"
        hint = "Check the spelling, or unset HF_HUB_OFFLINE."
    elif caused_by(errors.LocalEntryNotFoundError) or any(map(_is_transport_error, _causes(error))):
        cause = f"no such folder, and the hub cannot be reached ({first_line(list(_causes(error))[-1])})"
        hint = "Check the network and proxy settings, or give a local folder."
    else:
        return None
    return RepanaError(f"{name}: {cause}.", hint=hint)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, then the error that caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, or None if no response was received."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


def _is_transport_error(error: BaseException) -> bool:
    """Return whether a connection failed. The match is by name, since the hub client uses httpx or httpx2."""
    return any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
