"""Downloads model files from the Hugging Face hub, with telemetry off."""

from pathlib import Path

from tenon.core.errors import ModelFileError
from tenon.core.extras import require

# The hub answers with one of these HTTP statuses for a missing or a private model.
_NOT_FOUND_STATUSES = (401, 403, 404)


def fetch(model: str, file: str, progress: bool = True) -> Path:
    """Return the path of a model's file in the hub's cache, downloading it only if it is absent."""
    require("huggingface_hub", "vision", f"downloading {model}")
    import huggingface_hub as hub
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    hides_progress = not progress and not are_progress_bars_disabled()
    if hides_progress:
        disable_progress_bars()
    try:
        url = hub.hf_hub_url(model, file)
        cached = hub.try_to_load_from_cache(model, file)
        if isinstance(cached, str):
            return Path(cached)
        # A download retries for a long time when there is no network. This request fails fast.
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(model, file))
    except Exception as error:  # The exception types depend on huggingface_hub's version.
        raise ModelFileError(f"{model}: {_describe_failure(error, file)}") from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled
        if hides_progress:
            enable_progress_bars()


def _describe_failure(error: Exception, file: str) -> str:
    """The cause of a failed download and its remedy, for the error message."""
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return "neither a folder nor a name on the model hub. Check the path or the name."
    response = getattr(error, "response", None)
    if getattr(response, "status_code", None) in _NOT_FOUND_STATUSES:
        return (
            f"not a folder, and the model hub has no {file} under that name. "
            "Check the name, and set HF_TOKEN if the model is private."
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"{file} cannot be saved ({error}). Set HF_HOME to a folder with free space."
    is_offline = isinstance(error, errors.OfflineModeIsEnabled)
    cause = "HF_HUB_OFFLINE is set" if is_offline else str(error).strip().partition("\n")[0]
    return (
        f"the model hub cannot be reached ({cause or type(error).__name__}), and {file} is not in "
        "the cache. Connect to the network, or pass a folder with config.json and "
        "model.safetensors."
    )
