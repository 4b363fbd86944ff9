"""Files from the Hugging Face hub."""

from pathlib import Path

from tenon.core.errors import ModelFileError
from tenon.core.extras import require

_REFUSALS = (401, 403, 404)


def fetch(model: str, file: str) -> Path:
    """The path of a model's file in the hub's cache. One that is there already needs no network."""
    require("huggingface_hub", "vision", f"downloading {model}")
    import huggingface_hub as hub
    from huggingface_hub import constants

    telemetry, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        url = hub.hf_hub_url(model, file)
        cached = hub.try_to_load_from_cache(model, file)
        if isinstance(cached, str):
            return Path(cached)
        # A download retries for a long time when there is no network. This asks only once.
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(model, file))
    except Exception as error:  # The kinds differ with the HTTP client of each release.
        raise ModelFileError(f"{model}: {_explain(error, file)}") from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = telemetry


def _explain(error: Exception, file: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.HFValidationError):
        return "neither a folder nor a name on the model hub. Check the path or the name."
    if getattr(getattr(error, "response", None), "status_code", None) in _REFUSALS:
        return (
            f"not a folder, and the model hub has no {file} under that name. "
            "Check the name, and set HF_TOKEN if the model is private."
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"{file} cannot be saved ({error}). Set HF_HOME to a folder with room."
    offline = isinstance(error, errors.OfflineModeIsEnabled)
    cause = "HF_HUB_OFFLINE is set" if offline else str(error).strip().partition("\n")[0]
    return (
        f"the model hub cannot be reached ({cause or type(error).__name__}), and {file} is not in "
        "the cache. Connect, or give a folder with config.json and model.safetensors."
    )
