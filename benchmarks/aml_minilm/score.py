"""A model that computes: sentence embeddings from all-MiniLM-L6-v2, in one thread."""

import json
import os
from pathlib import Path
from typing import Any

import numpy
import onnxruntime  # type: ignore[import-not-found]
from tokenizers import Tokenizer  # type: ignore[import-not-found]

model: dict[str, Any] = {}


def init() -> None:
    folder = Path(os.environ["AZUREML_MODEL_DIR"], "minilm")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model["session"] = onnxruntime.InferenceSession(folder / "model.onnx", options)
    model["tokenizer"] = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()


def run(raw_data: str) -> Any:
    """The embedding of a document, as the mean of its passages'."""
    passages = [model["tokenizer"].encode(text) for text in json.loads(raw_data)["passages"]]
    ids, mask = numpy.array([item.ids for item in passages]), numpy.array([item.attention_mask for item in passages])
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
    tokens = model["session"].run(None, inputs)[0]
    return tokens[mask == 1].mean(axis=0).tolist()
