"""Whether a code beats the plain ensemble of fine-tuned ResNet-18s on road signs, and what a shared stem costs."""

from common import arguments, print_table, searched
from image_sets import unpacked

TRAINING = {"network": "timm/resnet18.a1_in1k", "image_size": 64, "epochs": 3, "lr": 1e-3, "weight_decay": 0.05}
SHARING = {"whole networks": False, "a shared stem": 0.75}


def main():
    places = arguments(__doc__).places
    folder = unpacked(places, "gtsrb")
    data = {"source": str(folder / "train"), "test": str(folder / "test"), "folds": 1}
    rows = []
    for title, freeze in SHARING.items():
        space = {"data": data, "training": TRAINING | {"freeze": freeze}, "refit": False}
        space |= {"space": {"n": [14, "all"], "learners": [4]}, "strategy": "grid"}
        run = searched(places, f"gtsrb-freeze-{freeze}", space)
        for candidate in run.candidates.itertuples():
            costs = [f"{candidate.train_seconds:.0f}", f"{candidate.model_bytes / 1e6:.0f}"]
            rows.append([title, candidate.n, f"{1 - candidate.accuracy:.1%} ± {candidate.standard_error:.1%}", *costs])
    print_table(["", "N", "validation errors", "training, s", "model, MB"], rows)


if __name__ == "__main__":
    main()
