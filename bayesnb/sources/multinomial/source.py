"""The multinomial evidence source, which adapts `MultinomialPosterior` to the `Source` interface."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayesnb.data.parsing import find_indices
from bayesnb.data.rows import Rows
from bayesnb.families.protocols import Variables
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import estimate_class_proportions
from bayesnb.sources.base import (
    ColumnSelection,
    Evidence,
    FitContext,
    LabelledVariables,
    PymcBuilder,
    PymcContext,
    Source,
    SourceFit,
)
from bayesnb.sources.multinomial.anomaly import TextAnomalyModel
from bayesnb.sources.multinomial.block import WORD_CONCENTRATION, MultinomialBlock
from bayesnb.sources.multinomial.document_weights import (
    compute_stacking_document_weights,
    count_class_words,
    select_max_norm_bin,
)
from bayesnb.sources.multinomial.draws import DocumentEvidence, WordDraws
from bayesnb.sources.multinomial.findings import check_sparse_measurements
from bayesnb.sources.multinomial.statistics import WordStatistics, get_word_counts
from bayesnb.sources.multinomial.words import MultinomialPosterior
from bayesnb.sources.protocols import WordContributions
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng, mix_class_densities


@dataclass(frozen=True)
class MultinomialSource(Source):
    """Evidence from word counts."""

    word_posterior: MultinomialPosterior
    concentration_draws: Floats  # (draw,): λ
    variates: Variates

    name = "words"
    models_dependence = False
    is_tabular = False

    @classmethod
    def accumulate_statistics(cls, schema: Schema, rows: Rows, class_count: int) -> WordStatistics | None:
        if rows.word_counts is None:
            return None
        return WordStatistics.from_counts(rows.word_counts, rows.labels, rows.weights, class_count)

    @classmethod
    def convert_statistics(
        cls, statistics: Any, old_schema: Schema, new_schema: Schema, old_rows: Rows, new_rows: Rows
    ) -> WordStatistics:
        return statistics  # the vocabulary never changes

    @classmethod
    def fit(cls, context: FitContext) -> SourceFit[Self]:
        if context.statistics is None:
            return SourceFit()
        from bayesnb.inference.runs import sample_blocks  # loads Numba and nutpie, which prediction doesn't need

        effective, rows = context.effective_weights, context.effective_weights.rows
        max_norm_bin = select_max_norm_bin(rows, effective.inverse_probability_weights)
        class_counts = count_class_words(context.statistics, rows, max_norm_bin)
        block: Any = MultinomialBlock(class_counts, context.prior_scale)
        sampling = replace(context.sampling, use_full_model=False)  # the word probabilities are too many for NUTS
        (posterior,), runs = sample_blocks([block], rows, context.summary.classes.tolist(), sampling, context.seed)
        concentration = posterior.draws[WORD_CONCENTRATION][0]
        row_factors = compute_stacking_document_weights(rows, max_norm_bin)
        weights = effective.inverse_probability_weights * row_factors
        log_proportions = np.log(estimate_class_proportions(np.bincount(rows.labels, weights, context.class_count)))
        word_posterior = MultinomialPosterior.fit(
            class_counts, max_norm_bin, concentration, *_get_loo_arguments(rows), weights, log_proportions
        )
        findings = check_sparse_measurements(get_word_counts(rows), context.schema.vocabulary)
        return SourceFit(
            (cls(word_posterior, concentration, context.variates),),
            runs,
            tuple(findings) if context.has_default_families else (),
            row_factors,
        )

    @property
    def column_indices(self) -> Ints:
        return np.zeros(0, dtype=int)

    @cached_property
    def _draws(self) -> WordDraws:
        return WordDraws.from_posterior(self.word_posterior, self.variates)

    def _compute_document_evidence(self, rows: Rows) -> DocumentEvidence:
        return DocumentEvidence.from_counts(self.word_posterior, self._draws, get_word_counts(rows), rows.weights > 0)

    def describe_model(self) -> str:
        return "multinomial naive Bayes on the counts, under a Dirichlet prior"

    def compute_evidence(self, rows: Rows) -> Evidence:
        documents = self._compute_document_evidence(rows)
        return Evidence(documents.compute_centre(), documents.compute_cycle)

    def compute_log_density(self, rows: Rows) -> Floats:
        return self.word_posterior.compute_log_density(get_word_counts(rows))[0]

    def compute_loo_log_density(self, rows: Rows) -> Floats:
        return self.word_posterior.compute_loo_log_density(*_get_loo_arguments(rows))[0]

    def compute_loo_evidence(self, rows: Rows, observed_masks: list[Bools]) -> Floats:
        evidence = self.word_posterior.compute_loo_evidence(*_get_loo_arguments(rows))
        return np.repeat(evidence[None], len(observed_masks), axis=0)

    def fit_anomaly_model(self, rows: Rows, class_proportions: Floats) -> tuple[TextAnomalyModel, Floats]:
        class_log_densities, lengths = self.word_posterior.compute_loo_log_density(*_get_loo_arguments(rows))
        log_densities = mix_class_densities(class_log_densities, class_proportions)
        model = TextAnomalyModel.fit(log_densities, lengths)
        return model, model.compute_anomaly_scores(log_densities, lengths)

    def compute_anomaly_scores(
        self, model: TextAnomalyModel, rows: Rows, class_proportions: Floats
    ) -> tuple[Floats, Bools]:
        class_log_densities, lengths = self.word_posterior.compute_log_density(get_word_counts(rows))
        return model.compute_anomaly_scores(
            mix_class_densities(class_log_densities, class_proportions), lengths
        ), lengths > 0

    def explain_words(self, rows: Rows, top_count: int) -> WordContributions:
        top_words = self.word_posterior.find_top_words(get_word_counts(rows), top_count)
        documents = self._compute_document_evidence(rows)

        def compute_draws(chunk: slice) -> Floats:
            row_indices = np.arange(len(rows))[chunk]
            word_counts = top_words.counts[(top_count * row_indices[:, None] + np.arange(top_count)).ravel()]
            evidence = top_words.evidence[:, chunk]
            return documents.compute_contributions(word_counts, evidence, row_indices, self.variates.draw_count)

        return WordContributions(top_words.word_indices, documents.compute_centre(), compute_draws)

    def get_global_variables(self) -> Variables:
        return {WORD_CONCENTRATION: ((), self.concentration_draws)}

    def draw_column_variables(self, selection: ColumnSelection) -> LabelledVariables:
        if not selection.words:
            return LabelledVariables()
        word_indices = find_indices(selection.words, selection.schema.vocabulary)
        block, rng = MultinomialBlock(self.word_posterior.class_counts), create_rng(selection.seed, "chosen words")
        variables: Variables = {
            "word_probability": (
                ("class", "word"),
                block.draw_probabilities(word_indices, self.concentration_draws, rng),
            )
        }
        return LabelledVariables(variables | self.get_global_variables(), {"word": list(selection.words)})

    def get_lognormal_priors(self) -> dict[str, tuple[float, float]]:
        return {WORD_CONCENTRATION: MultinomialBlock.hyperpriors[0].get_parameters({}, 1.0)}

    def get_pymc_builders(self) -> dict[str, PymcBuilder]:
        return {self.name: self._build_pymc_model}

    def _build_pymc_model(self, context: PymcContext) -> Any:
        import pymc as pm

        block = MultinomialBlock(self.word_posterior.class_counts)
        words = [context.schema.vocabulary[index] for index in block.observed_words]
        with pm.Model(model=None, coords={"class": context.classes.tolist(), "word": words}) as model:
            parameters = block.add_to_model()
            pm.Deterministic(WORD_CONCENTRATION, parameters[WORD_CONCENTRATION][0])
            pm.Deterministic("word_probability", parameters["word_probability"], dims=("class", "word"))
        return model


def _get_loo_arguments(rows: Rows) -> tuple[sparse.csr_array, Ints, Floats, Ints | None]:
    return get_word_counts(rows), rows.labels, rows.loo_weights, rows.group_ids
