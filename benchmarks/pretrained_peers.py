"""What an engineer would write with timm or sentence-transformers. It uses bfloat16 where the processor has it.

    python pretrained_peers.py PEER TRAIN.csv TEST.csv OUT.json

The tables have the column `label`, and `image` or `text`. A linear model reads any other columns as words.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

HAS_BFLOAT16 = "bf16" in Path("/proc/cpuinfo").read_text()
FINE_TUNED_EPOCHS = 10


class Photos(Dataset):
    def __init__(self, files, side, augments=False):
        self.files = list(files)
        resize = transforms.RandomResizedCrop(side, (0.6, 1)) if augments else transforms.Resize((side, side), 3)
        statistics = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
        self.transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(*statistics)])

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert("RGB")), index


def outputs(network, files, side, uses_bfloat16=HAS_BFLOAT16):
    network.eval()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=uses_bfloat16):
        return torch.cat([network(x).float() for x, _ in DataLoader(Photos(files, side), 32)]).numpy()


def dinov2():
    return timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)


def tuned_regression(x, labels):
    """Its penalty is chosen on a fifth of the training rows."""
    x_fit, x_held, y_fit, y_held = train_test_split(x, labels, test_size=0.2, random_state=0)
    accuracy = {c: LogisticRegression(C=c, max_iter=300).fit(x_fit, y_fit).score(x_held, y_held) for c in (3, 30, 300)}
    return LogisticRegression(C=max(accuracy, key=accuracy.get), max_iter=300).fit(x, labels)


def words_of_other_columns(train, test):
    others = [name for name in train if name not in ("label", "image", "text")]
    if not others:
        return None
    texts = [table[others].agg(" ".join, axis=1) for table in (train, test)]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    return vectorizer.fit_transform(texts[0]), vectorizer.transform(texts[1])


def probe(train, test):
    if "text" in train:
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        features = [encoder.encode(list(table.text)) for table in (train, test)]
    else:
        network = dinov2()
        features = [normalize(outputs(network, table.image, 224)) for table in (train, test)]
    if words := words_of_other_columns(train, test):
        features = [sparse.hstack(pair).tocsr() for pair in zip(features, words, strict=True)]
    return tuned_regression(features[0], train.label).predict(features[1])


def fine_tuned(train, test):
    torch.manual_seed(0)
    classes, labels = np.unique(train.label, return_inverse=True)
    side = 64 if max(Image.open(train.image[0]).size) <= 64 else 128
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    network = network.to(memory_format=torch.channels_last)
    batches = DataLoader(Photos(train.image, side, augments=True), 32, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=FINE_TUNED_EPOCHS * len(batches))
    for _ in range(FINE_TUNED_EPOCHS):
        for x, rows in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
                loss = torch.nn.functional.cross_entropy(network(x), torch.tensor(labels)[rows], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    scores = torch.tensor(outputs(network, test.image, side)).log_softmax(dim=1).numpy()
    if words := words_of_other_columns(train, test):
        scores += tuned_regression(words[0], train.label).predict_log_proba(words[1])
    return classes[scores.argmax(axis=1)]


def main():
    peer, train_file, test_file, out = sys.argv[1:]
    torch.set_num_threads(1)
    train, test = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in (train_file, test_file))
    labels = {"probe": probe, "fine_tuned": fine_tuned}[peer](train, test)
    Path(out).write_text(json.dumps({"labels": list(labels), "cpu_seconds": time.process_time()}))


if __name__ == "__main__":
    main()
