"""Every default on photos and text, beside a probe on a pretrained encoder, and a fine-tuned ResNet-18 or an SVM.

Each timed search starts with no cached features. PEERS_PYTHON names the interpreter that runs the SVM.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import rivals
from common import arguments, print_table, product_version, version_of
from PIL import Image
from rivals import lead, measured

import ecoc_tune

PHOTOS = ["flowers102", "gtsrb", "omniglot242", "cifar100-18k"]
TEXTS = ["banking77", "clinc150"]
FASHION_WORDS = ["productDisplayName", "gender", "baseColour", "season", "year", "usage"]
# Further searches of a set, by what they leave out.
VARIANTS = {
    "fashion": {"photos alone": {"drop": FASHION_WORDS}, "no photos": {"drop": ["image"]}},
    **{name: {"no encoder": {"encoder": "none"}} for name in TEXTS},
}
PARTS = ("train", "test")


def unpacked(places, name):
    """Returns the folder in which a set lies as files, with `train` and `test` as class folders or tables."""
    if name in TEXTS:
        return places.data / "text" / name
    folder = places.out / "photos" / name
    if not folder.exists() and name == "cifar100-18k":
        arrays = np.load(places.data / f"{name}.npz")
        for part in PARTS:
            for index, (pixels, label) in enumerate(zip(arrays[f"x_{part}"], arrays[f"y_{part}"], strict=True)):
                (folder / part / f"c{label}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / part / f"c{label}" / f"{index}.png")
    elif not folder.exists():
        archive = f"{name}-folders.zip" if name == "omniglot242" else f"photos/{name}.zip"
        zipfile.ZipFile(places.data / archive).extractall(folder.parent)
    return folder


def as_table(folder, part):
    if (folder / part).is_dir():
        files = sorted((folder / part).glob("*/*"))
        return pd.DataFrame({"image": map(str, files), "label": [file.parent.name for file in files]})
    table = pd.read_csv(folder / f"{part}.csv", dtype=str, keep_default_na=False)
    if "image" in table:
        table["image"] = [str(folder / file) for file in table.image]
    return table.rename(columns={"articleType": "label"})


def peer_result(places, name, peer):
    if peer == "linear_svm":
        result = rivals.peer_result(places, name, peer)
        return result | {"cpu_seconds": result["seconds"]}
    script = Path(__file__).with_name("pretrained_peers.py")
    file = places.out / "peers" / version_of([script]) / f"{name}-{peer}.json"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            tables = [f"{scratch}/{part}.csv" for part in PARTS]
            for part, table in zip(PARTS, tables, strict=True):
                as_table(unpacked(places, name), part).to_csv(table, index=False)
            subprocess.run([sys.executable, script, peer, *tables, file], check=True, stdout=sys.stderr)
    return json.loads(file.read_text())


def default_search(places, name, run_name, **data_keys):
    """Returns the run, its labels for the test rows, and what the whole command cost."""
    source = unpacked(places, name)
    data = {"source": str(source / "train"), "test": str(source / "test")}
    if not (source / "train").is_dir():
        data = {key: f"{path}.csv" for key, path in data.items()}
        data["label"] = "articleType" if name == "fashion" else "label"
    folder = places.out / "pretrained" / product_version() / run_name
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "space.yaml").write_text(json.dumps({"data": data | data_keys}))
        # A variant finds its set's features in the cache, so its time is not shown.
        os.environ["ECOC_TUNE_SHARDS"] = str(folder.parent / name / "cache")
        began = (folder / "space.yaml").stat().st_mtime
        cost = measured([sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], folder)
        first_learner = min(file.stat().st_mtime for file in folder.glob("run/bank/*/*.outputs.safetensors"))
        (folder / "cost.json").write_text(json.dumps(cost | {"first_model_seconds": first_learner - began}))
    run = ecoc_tune.open_run(folder / "run")
    if not (folder / "labels.json").exists():
        inputs = as_table(source, "test").image.tolist() if (source / "test").is_dir() else data["test"]
        (folder / "labels.json").write_text(json.dumps(list(map(str, run.model().predict(inputs)))))
    labels, cost = (json.loads((folder / f"{file}.json").read_text()) for file in ("labels", "cost"))
    return run, np.array(labels), cost


def print_turned_away(places, run, is_right):
    """For clinc150's messages of no class, beside its test rows."""
    folder = unpacked(places, "clinc150")
    model = run.model()
    known, strange = (model.predict_proba(folder / file).max(axis=1) for file in ("test.csv", "out-of-scope.csv"))
    shares = {p: [(strange < p).mean(), (known >= p).mean(), is_right[known >= p].mean()] for p in (0.5, 0.7, 0.9)}
    header = ["least probability", "of no class, turned away", "test rows answered", "right, of those"]
    print_table(header, [[p, *(f"{share:.1%}" for share in own)] for p, own in shares.items()])


def main():
    given = arguments(__doc__, sets=[*PHOTOS, "fashion", *TEXTS])
    places = given.places
    rows = []
    ratios = []
    for name in given.sets:
        truth = as_table(unpacked(places, name), "test").label.to_numpy()
        peers = [peer_result(places, name, peer) for peer in ("probe", "linear_svm" if name in TEXTS else "fine_tuned")]
        errors = [np.mean(np.array(peer["labels"]) != truth) for peer in peers]
        of_peers = [f"{error:.2%}, {peer['cpu_seconds']:.0f} s" for error, peer in zip(errors, peers, strict=True)]
        better_peer = np.array(peers[np.argmin(errors)]["labels"])
        for variant, keys in ({"": {}} | VARIANTS.get(name, {})).items():
            title = f"{name}, {variant}".removesuffix(", ")
            run, ours, cost = default_search(places, name, title, **keys)
            ways = " + ".join(str(recipe.params["recipe"]) for recipe in run._results.recipes if recipe.chosen)
            times = [f"{cost[key]:.0f} s" if not variant else "" for key in ("cpu_seconds", "first_model_seconds")]
            own = [f"{np.mean(ours != truth):.2%}", lead(ours, better_peer, truth).outcome, *times]
            pick = [ways, f"{run.best.n}, {run.best.learners}", f"{1 - run.best.accuracy:.1%}"]
            rows.append([title, *of_peers, *own, *pick])
            if name in PHOTOS:
                ratios.append(((ours != truth).sum() + 1) / ((better_peer != truth).sum() + 1))
            if title == "clinc150":
                print_turned_away(places, run, ours == truth)
    header = ["test errors, CPU time", "probe", "ResNet-18 or SVM", "ecoc-tune", "against the better peer"]
    print_table([*header, "its CPU time", "first model", "recipes", "N, L", "validation errors"], rows)
    if ratios:
        print(f"Errors on photos against the better peer: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()
