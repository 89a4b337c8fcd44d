"""CTranslate2: a tiny encoder, written on the spot, whose products on a GPU are cuBLAS's work."""

import tempfile
from typing import Any, Optional

import ctranslate2
import numpy

from package_checks import product

_WIDTH = 32
_TOKENS = ["a", "b", "c", "d"]


def has_cuda() -> bool:
    """Tell whether it was compiled with CUDA."""
    try:
        ctranslate2.get_supported_compute_types("cuda")
    except (ValueError, RuntimeError) as error:
        return "not compiled with CUDA" not in str(error)
    return True


def check_encoder(device: Optional[int]) -> Any:
    """Encode four tokens. Return the result and the expected one."""
    left, right, _ = product()
    embeddings = numpy.array(left, "float32")[: len(_TOKENS), :_WIDTH]
    weights = numpy.array(right, "float32")[:_WIDTH] / 8
    with tempfile.TemporaryDirectory() as folder:
        _write_model(folder, embeddings, weights)
        encoder = ctranslate2.Encoder(folder, device="cpu" if device is None else "cuda", compute_type="float32")
        hidden = encoder.forward_batch([_TOKENS]).last_hidden_state
    if device is not None:
        hidden = hidden.to_device(ctranslate2.Device.cpu)
    # The attention adds nothing, so the feed-forward network alone changes the embeddings.
    spread = numpy.sqrt(embeddings.var(axis=1, keepdims=True) + 1e-5)
    normalised = (embeddings - embeddings.mean(axis=1, keepdims=True)) / spread
    expected = embeddings + numpy.maximum(normalised @ weights.T, 0) @ weights.T
    return numpy.array(hidden)[0].tolist(), expected.tolist()


def _write_model(folder: str, embeddings: Any, weights: Any) -> None:
    """Write an encoder of one layer."""
    encoder = ctranslate2.specs.TransformerEncoderSpec(1, 1, no_final_norm=True)
    encoder.embeddings[0].weight = embeddings
    encoder.scale_embeddings = False
    encoder.position_encodings.encodings = numpy.zeros((len(_TOKENS), _WIDTH), "float32")
    attention, network = encoder.layer[0].self_attention, encoder.layer[0].ffn
    for norm in (attention.layer_norm, network.layer_norm):
        norm.gamma = numpy.ones(_WIDTH, "float32")
        norm.beta = numpy.zeros(_WIDTH, "float32")
    attention.linear[0].weight = numpy.zeros((3 * _WIDTH, _WIDTH), "float32")
    attention.linear[1].weight = numpy.zeros((_WIDTH, _WIDTH), "float32")
    network.linear_0.weight = weights
    network.linear_1.weight = weights
    model = ctranslate2.specs.TransformerEncoderModelSpec(encoder)
    model.register_vocabulary(_TOKENS)
    model.validate()
    model.save(folder)
