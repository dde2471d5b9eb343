"""DINOv2-S's features of photos on one core, from the files on, beside a plain timm loop."""

import time

import numpy as np
import torch
from common import arguments, print_table
from image_sets import as_table, unpacked
from pretrained_peers import dinov2, outputs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler, normalize

from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.learners.worker import FeatureWorker
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.preparing import prepare_afresh


def main():
    places = arguments(__doc__).places
    table = as_table(unpacked(places, "flowers102"), "train")[:400]
    torch.set_num_threads(1)
    rows = []

    def measure(title, compute):
        began = time.process_time()
        features = compute()
        rate = len(table) / (time.process_time() - began)
        scaled = normalize(StandardScaler().fit_transform(features))
        accuracy = np.mean(cross_val_score(LogisticRegression(C=100), scaled, table.label))
        rows.append([title, f"{rate:.1f}", f"{accuracy:.1%}"])

    network = dinov2()
    measure("a plain timm loop", lambda: outputs(network, table.image, 224, uses_bfloat16=False))
    measure("the same, under autocast", lambda: outputs(network, table.image, 224))

    prepared = prepare_afresh(load_space({"data": {"label": "label", "encoder": "facebook/dinov2-small"}}), data=table)
    input_format = prepared.manifest.input_format
    worker = FeatureWorker(prepared.loaded_encoders()[0], input_format, 1, 0)
    cells = prepared.parts["train"].inputs.cells("image")
    measure("ecoc-tune", lambda: worker.features(input_format.images.encode_parts([cells])))
    assert prepared.workload.dataset.blocks[PIXELS].shape[1:3] == (224, 224)
    print_table(["", "images a second", "a probe's accuracy"], rows)


if __name__ == "__main__":
    main()
