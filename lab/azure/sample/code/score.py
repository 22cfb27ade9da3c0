"""A model that mostly waits, as one does that calls a feature store."""

import json
import os
import time
from pathlib import Path

weights: list[float] = []


def init() -> None:
    weights.extend(json.loads(Path(os.environ["AZUREML_MODEL_DIR"], "model/weights.json").read_text()))


def run(raw_data: str) -> list[float]:
    time.sleep(0.5)
    return [sum(weight * value for weight, value in zip(weights, row)) for row in json.loads(raw_data)["data"]]
