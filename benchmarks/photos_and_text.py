"""Every default on photos and text, beside a probe on a pretrained encoder, and a fine-tuned ResNet-18 or an SVM.

PEERS_PYTHON names the interpreter that runs the SVM.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rivals
from common import arguments, print_table, version_of
from image_sets import PARTS, PHOTOS, as_table, unpacked
from rivals import default_search, lead

WHOLE_TEXTS = ["banking77", "clinc150"]
TEXTS = [*WHOLE_TEXTS, "banking77-50", "clinc150-50"]
FASHION_WORDS = ["productDisplayName", "gender", "baseColour", "season", "year", "usage"]
# Further searches of a set, by what they leave out.
VARIANTS = {
    "fashion": {"photos alone": {"drop": FASHION_WORDS}, "no photos": {"drop": ["image"]}},
    **{name: {"no encoder": {"encoder": "none"}} for name in WHOLE_TEXTS},
}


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
            # A variant finds its set's features in the cache, so its time is not shown.
            seconds = cost["cpu_seconds"], run._results.first_model.seconds
            times = ["" if variant else f"{own:.0f} s" for own in seconds]
            own = [f"{np.mean(ours != truth):.2%}", lead(ours, better_peer, truth).outcome, *times]
            pick = [rivals.mix_of(run), f"{1 - run.best.accuracy:.1%}"]
            rows.append([title, *of_peers, *own, *pick])
            if name in PHOTOS:
                ratios.append(((ours != truth).sum() + 1) / ((better_peer != truth).sum() + 1))
            if title == "clinc150":
                print_turned_away(places, run, ours == truth)
    header = ["test errors, CPU time", "probe", "ResNet-18 or SVM", "ecoc-tune", "against the better peer"]
    print_table([*header, "its CPU time", "first model", "the mix", "validation errors"], rows)
    if ratios:
        print(f"Errors on photos against the better peer: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()
