"""A whole family of learners, as an example of how little one needs."""

import numpy as np
import torch
from torch import nn

from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.learners.row_scaler import RowScaler


class NearestNeighbours(Recipe):
    @classmethod
    def claims(cls, network, freeze):
        return network == "nearest_neighbours"

    @classmethod
    def complete(cls, keys, problem, assets):
        return cls._from_keys(keys, {}, options={"neighbours": 5} | (keys.options or {}))

    def blocks(self, layouts):
        return [VALUES]

    def fit(self, assignments, data):
        scaler = RowScaler(data.layout, robust=True).to(data.inputs.device)
        learners = []
        for assignment in assignments:
            rows = next(assignment.epochs())
            points = scaler(data.inputs[data.inputs.index(rows)]).cpu().numpy()
            votes = np.eye(assignment.n, dtype=np.float32)[assignment.column[data.labels[rows]]]
            learners.append(TrainedLearner({}, {"points": points, "votes": votes}, seconds=0.01))
        return learners

    def module(self, layout, n, weights, functions):
        return nn.Sequential(RowScaler(layout, robust=True), Votes(**weights, neighbours=self.options["neighbours"]))


class Votes(nn.Module):
    def __init__(self, points, votes, neighbours):
        super().__init__()
        self.points = nn.Buffer(torch.tensor(points))
        self.votes = nn.Buffer(torch.tensor(votes))
        self.neighbours = neighbours

    def forward(self, x):
        distances = (x[:, None] - self.points).square().sum(dim=2)
        nearest = distances.topk(self.neighbours, largest=False).indices
        return (self.votes[nearest].sum(dim=1) + 0.1).log()
