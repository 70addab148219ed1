"""Where test graphs are."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "cases"
SHARED = ROOT.parent / "shared"

HEALTHY_MODELS = [
    "distilbert_dynamo_fp16",
    "distilgpt2_dynamo_sdpa",
    "distilgpt2_greedy_loop",
    "minilm_l6_hub",
    "piper_ljspeech_hub",
    "resnet50_dynamo_static",
    "smollm2_135m_legacy_sdpa",
    "t5_small_enc_legacy",
    "whisper_tiny_enc_legacy_funcs",
]


def shared(relative):
    """A path under ../shared, whose files belong to other people and are not in the repository."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path


def model_path(name):
    return shared(f"models/{name}.onnxtxt")


def real_minilm():
    """The published binary of Xenova/all-MiniLM-L6-v2, with its weights."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:
        pytest.skip(f"cannot download Xenova/all-MiniLM-L6-v2: {error}")
