"""Labelled data and its splits, prepared for refitting a model on subsets."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import clone

from bayesnb.data.class_order import build_target, read_declared_order, sort_classes
from bayesnb.data.inputs import factorise_groups
from bayesnb.data.validation import read_labels
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.rows import FrameOrSparse, as_table, get_row_index, select_rows
from bayesnb.evaluation.splits import Split, read_splits
from bayesnb.fitting.preview import Preview
from bayesnb.inspection.models import get_fit
from bayesnb.utils.arrays import Ints, Labels
from bayesnb.utils.exceptions import BayesNBWarning, InputError, emit_warning
from bayesnb.utils.progress import create_progress_bar


@dataclass(frozen=True)
class CrossValidationPlan:
    model: BayesianNB
    table: FrameOrSparse
    classes: Labels
    labels: Ints
    groups: Ints | None  # explicit, or detected in the table
    explicit_groups: Ints | None  # only these are passed to the refits, as in a fit to the full data
    splits: list[Split]
    method: str  # description of the splits
    class_order: Labels | None
    group_names: Labels | None  # of the explicit groups

    @classmethod
    def from_data(
        cls, model: BayesianNB, X: Any, y: Any, folds: Any, groups: Any, preview: Preview | None = None
    ) -> CrossValidationPlan:
        """Validate the data and create the splits. Pass `preview` if available, since it is as slow as a fit."""
        if not isinstance(model, BayesianNB):
            raise InputError(f"model must be a BayesianNB, not a {type(model).__name__}.")
        table = as_table(X)
        classes, labels = read_labels(y, get_row_index(table))
        preview = preview or model.preview(table, y, groups)
        explicit_groups, names = (None, None) if groups is None else factorise_groups(groups, get_row_index(table))
        group_ids = preview.groups if explicit_groups is None else explicit_groups
        if group_ids is None and model.__sklearn_is_fitted__() and get_fit(model).intraclass_correlation:
            emit_warning(
                "The model was fitted with groups, but cross-validation was given none. It splits a group's rows "
                "between training and test sets, so the metrics are optimistic and their intervals too narrow. "
                "Pass `groups` (--group).",
                "groups",
            )
        splits, method = read_splits(folds, table, classes, labels, group_ids)
        return cls(
            model=model,
            table=_mask_excluded_columns(table, preview),
            classes=classes,
            labels=labels,
            groups=group_ids,
            explicit_groups=explicit_groups,
            splits=splits,
            method=method,
            class_order=sort_classes(classes, read_declared_order(y)),
            group_names=None if names is None else names.to_numpy(),
        )

    @contextmanager
    def fit_subsets(self, subsets: Sequence[Ints], title: str) -> Iterator[Iterator[BayesianNB]]:
        """Yield an iterator that fits a clone of the model to each subset of row indices.

        BayesNBWarning is suppressed inside the context, since a subset may, for example, lack a level.
        """
        converged = []

        def iter_fits() -> Iterator[BayesianNB]:
            for row_indices in subsets:
                groups = None if self.explicit_groups is None else self.explicit_groups[row_indices]
                estimator = clone(self.model).set_params(progress=False)
                y = build_target(self.classes[self.labels[row_indices]], self.class_order)
                fitted = estimator.fit(select_rows(self.table, row_indices), y, groups=groups)
                converged.append(fitted.diagnostics_.converged)
                yield fitted
                bar.update()

        suppress_warnings = warnings.catch_warnings(action="ignore", category=BayesNBWarning)
        with create_progress_bar(title, len(subsets), self.model.progress) as bar, suppress_warnings:
            yield iter_fits()
        if failure_count := converged.count(False):
            emit_warning(
                f"The sampler did not converge in {failure_count} of {len(subsets)} refits. Increase `draws`.",
                "convergence",
            )


def _mask_excluded_columns(table: FrameOrSparse, preview: Preview) -> FrameOrSparse:
    """Emit the warnings of a full fit, and set the columns it excludes to NaN, since a fold may not detect them."""
    retained_columns = list(preview.columns)
    for finding in preview.findings:
        if finding.level == "warning":
            emit_warning(finding.message, finding.kind)
        if finding.kind == "subject_column":  # retained so that each refit also detects the groups
            retained_columns += finding.columns
    return table[retained_columns].reindex(columns=table.columns) if isinstance(table, pd.DataFrame) else table
