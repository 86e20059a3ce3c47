"""The transformers that fetch.py exports from PyTorch, with their trained weights.

Whisper's published ONNX files also give every attention weight, which most programs do not want.
"""

import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

WHISPER, RERANKER = "openai/whisper-tiny", "cross-encoder/ms-marco-MiniLM-L6-v2"
LAYERS, HEADS, HEAD, POSITIONS = 4, 6, 64, 1500  # Whisper's
PAST, HEARD = (
    [f"{kind}.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    for kind in ("past", "heard")
)
Axes = dict[str, dict[int, str]]


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()


class WhisperEncoder(nn.Module):
    """Takes up to 30 seconds, so that a short clip need not be padded to that."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = whisper().model.encoder

    def forward(self, features: torch.Tensor) -> Any:
        encoder, gelu = self.encoder, nn.functional.gelu
        x = gelu(encoder.conv2(gelu(encoder.conv1(features)))).permute(0, 2, 1)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            x = layer(x, None)
        return encoder.layer_norm(x)


class WhisperDecoder(nn.Module):
    """One token's turn: takes the keys and values of the earlier tokens, and of the speech."""

    def __init__(self) -> None:
        super().__init__()
        self.whisper = whisper()

    def forward(self, token: torch.Tensor, *tensors: torch.Tensor) -> Any:
        past, heard = transformers.DynamicCache(), transformers.DynamicCache()
        for cache, own in ((past, tensors[: len(PAST)]), (heard, tensors[len(PAST) :])):
            for layer in range(LAYERS):
                keys, values = own[2 * layer : 2 * layer + 2]
                cache.update(keys[:, :, :1], values[:, :, :1], layer)  # only to make the layer
                cache.layers[layer].keys, cache.layers[layer].values = keys, values
        hidden = self.whisper.model.decoder(
            token,
            encoder_hidden_states=torch.zeros(1, 1, HEADS * HEAD),  # the cache stands for them
            past_key_values=transformers.EncoderDecoderCache(past, heard),
        ).last_hidden_state
        return self.whisper.proj_out(hidden), *tensors_of(past)


def tensors_of(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class Reranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).logits


def _encoder() -> tuple[nn.Module, list[torch.Tensor], Axes, Axes]:
    inputs, outputs = {"features": {0: "batch", 2: "frames"}}, {"hidden": {0: "batch", 1: "heard"}}
    return WhisperEncoder(), [torch.zeros(2, 80, 100)], inputs, outputs


def _decoder() -> tuple[nn.Module, list[torch.Tensor], Axes, Axes]:
    example = [torch.ones(2, 1, dtype=torch.int64)]
    example += [torch.zeros(2, HEADS, length, HEAD) for length in (3, POSITIONS) for _ in PAST]
    inputs = {"token": {0: "batch"}} | {name: {0: "batch", 2: "past"} for name in PAST}
    inputs |= {name: {0: "batch", 2: "heard"} for name in HEARD}
    outputs = {"logits": {0: "batch"}}
    outputs |= {name.replace("past", "present"): {0: "batch", 2: "present"} for name in PAST}
    return WhisperDecoder(), example, inputs, outputs


def _reranker() -> tuple[nn.Module, list[torch.Tensor], Axes, Axes]:
    padded = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    names = "input_ids", "attention_mask", "token_type_ids"
    inputs = {name: {0: "batch", 1: "tokens"} for name in names}
    return Reranker(), [padded.clone() for _ in names], inputs, {"logits": {0: "batch"}}


BUILDERS = {"whisper-encoder": _encoder, "whisper-decoder": _decoder, "reranker": _reranker}


@torch.no_grad()
def export(name: str, path: Path) -> None:
    model, example, inputs, outputs = BUILDERS[name]()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            tuple(example),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=17,
            dynamo=False,
        )
