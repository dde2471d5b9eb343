"""The validation figures of the pick, which may mix several ensembles."""

import numpy as np

from ecoc_tune.ensemble.decomposition import loss_figures
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.measuring import figures_of
from ecoc_tune.ensemble.pools import Ensemble, Mix
from ecoc_tune.learners.families import Proposal
from ecoc_tune.learners.recipe import training_keys
from ecoc_tune.runs.results import Candidate, ScoredMember
from ecoc_tune.searching.runners import name_of
from ecoc_tune.searching.state import SearchState


def candidate_of(ensemble: Ensemble, state: SearchState) -> Candidate:
    """Returns its figures, with its name and the size of its whole model folder."""
    candidate = state.aggregator.candidate(ensemble)
    assert candidate
    additions = {"name": _name_of(ensemble, state), "model_bytes": state.model_bytes([ensemble])}
    return candidate.model_copy(update=additions)


def with_members(candidate: Candidate, mix: Mix, state: SearchState) -> Candidate:
    """`candidate` is the heaviest member's."""
    members = [
        ScoredMember(
            name=_name_of(ensemble, state),
            recipe=training_keys(state.recipes_of(ensemble.pool.recipes)),
            recipe_names=ensemble.pool.label,
            n=ensemble.pool.n,
            learners=ensemble.size,
            weight=weight,
            accuracy=candidate_of(ensemble, state).accuracy,
        )
        for ensemble, weight in zip(mix.members, mix.weights, strict=True)
    ]
    if len(members) > 1 and mix not in state.figures_of_mixes:
        state.figures_of_mixes[mix] = _figures_of(mix, state)
    additions = {"members": members, "recipe": members[0].recipe, "test_accuracy": None, "refit": False}
    return candidate.model_copy(update=state.figures_of_mixes.get(mix, {}) | additions)


def _name_of(ensemble: Ensemble, state: SearchState) -> str:
    rotation = ensemble.pool.recipes
    proposals = (proposal for proposal in state.bank.proposals if proposal.rotation == rotation)
    return name_of(next(proposals, None) or Proposal(params={}, recipes=state.recipes_of(rotation)))


def _figures_of(mix: Mix, state: SearchState) -> dict[str, object]:
    validation = state.validation
    labels = validation.labels
    evaluator = state.evaluator()
    predictions = evaluator.validation_predictions(evaluator.fit(mix, 0))
    scores = figures_of(predictions, labels, validation.n_classes, validation.weights)

    diversity = Diversity(labels, validation.n_classes)
    for member in mix.members:
        for output in validation.outputs(member):
            diversity.add(output.column, output.predicted)
    measures = diversity.measures()

    candidates = [candidate_of(member, state) for member in mix.members]
    # By Jensen's inequality, the mean of the members' probabilities loses no more than the members do on average.
    mean_learner_loss = float(np.dot(mix.weights, [candidate.mean_learner_loss or 0 for candidate in candidates]))
    row_losses = predictions.log_losses if validation.score == "log_loss" else predictions.classes != labels
    return {
        **scores,
        **measures,
        **loss_figures(mean_learner_loss, scores["log_loss"]),
        "learners": mix.size,
        "diversity": measures[state.space.diversity],
        "standard_error": validation.standard_error(row_losses.astype(float)),
        "smoothed_score": scores[validation.score],
        "pareto": False,
        "min_row_distance": sum(candidate.min_row_distance for candidate in candidates),
        "train_seconds": sum(candidate.train_seconds for candidate in candidates),
        "model_bytes": state.model_bytes(mix.members),
    }
