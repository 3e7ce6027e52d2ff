"""Each tutorial runs, its results support its text, and its outputs are committed."""

import re

import nbformat
import pytest

from notebooks.remake import NOTEBOOKS, list_outputs, run_notebook

# Each tutorial's claims, as expressions over its variables.
CLAIMS = {
    "1_four_students": [
        "1.5e-37 < textbook['男'] < 2.5e-37",
        "plain.summary().loc['sd[男, 体重]', 'eti90_ub'] > 3",
        "0.08 < answer(plain).loc['男', 'probability'] < 0.3",
        "answer(plain).loc['男', 'upper'] - answer(plain).loc['男', 'lower'] > 0.4",
        "plain.explain(fifth).loc[(0, '女'), 'evidence'].pipe(lambda part: part['体重'] > 4 * abs(part['身高']))",
        "answer(plain).loc['男', 'probability'] < answer(two_to_one).loc['男', 'probability'] < 0.5",
        "abs(answer(default) - answer(plain)).loc['男', 'probability'] < 0.1",
    ],
    "2_saying_what_you_know": [
        "scores.loc['log_loss', 'beliefs'] < 0.8 * scores.loc['log_loss', 'default priors']",
        "sum('contradict a belief' in finding.message for finding in mistaken.diagnostics_) == 2",
    ],
    "3_uncertainty_and_decisions": [
        "doubt.loc['borderline', ('344 rows', 'epistemic')] < doubt.loc['borderline', ('30 rows', 'epistemic')] / 2",
        "doubt.loc['borderline', ('344 rows', 'aleatoric')] > doubt.loc['borderline', ('30 rows', 'aleatoric')]",
        "model.novelty(birds)[2] < 0.01 < model.novelty(birds)[1]",
        "(y == 'Chinstrap').sum() == 6 and model.pooled_classes().tolist() == ['Chinstrap']",
        "not len(larger.pooled_classes()) and set_coverage(larger, X_rest, y_rest)['held'].min() > 0.85",
        "(cheapest != y_test)[y_test == 'Chinstrap'].sum() < (likeliest != y_test)[y_test == 'Chinstrap'].sum()",
        "(cheapest != y_test)[y_test != 'Chinstrap'].sum() > (likeliest != y_test)[y_test != 'Chinstrap'].sum()",
        "(chosen == y_test)[answered].mean() > (likeliest == y_test).mean()",
    ],
    "4_correlated_columns": [
        "textbook.scores.loc['bayesnb', 'overconfidence'] > 0.15",
        "abs(textbook.differences.loc['logistic regression', 'accuracy']) < 0.05",
        "abs(weighted.summary('evidence_weight')['mean'].item() - 1 / 8) < 0.03",
        "abs(mended.scores.loc['bayesnb', 'overconfidence']) < 0.05",
        "naive.score(animals, y) < 0.7 and learned.score(animals, y) > 0.85",
        "weights.loc['evidence_weight[naive]', 'mean'] < weights['mean'].sum() / 2",
        "ranking.index[0] == 'default' and 1 < -ranking.loc['plain', 'elpd_diff'] / ranking.loc['plain', 'dse'] < 4",
    ],
    "5_the_posterior_in_arviz": [
        "az.rhat(idata, var_names='mean')['mean'].max() < 1.01",
        "low > 0",
        "contrast.std() < 0.9 * independent_sd",
        "count_low < (y == 'Chinstrap').sum() < count_high",
        "correlation_low < observed_correlation < correlation_high",
        "idata['posterior']['proportion'].std(['chain', 'draw']).max() < idata['prior']['proportion'].std() / 3",
        "not loo.warning",
        "abs(simulated.std() / real.std() - 1) < 0.1",
    ],
    "6_a_clinical_study": [
        "plots.separation_table(model).index[0] == 'marker'",
        "ratios.loc['<0.5', 'upper'] < 1 < ratios.loc[5, 'lower']",
        # A 95% interval may miss, so one of the five is allowed to.
        "paper['new patients'].between(paper['lower'], paper['upper']).sum() >= 4",
        "paper.loc['ppv', 'upper'] < 0.5 and paper.loc['npv', 'lower'] > 0.95",
        "study.differences.loc['logistic regression', ['log_loss_lower', 'log_loss_upper']].prod() < 0",
        "curve['log_loss'].iloc[-1] > 0.85 * curve.query('measured')['log_loss'].iloc[-1]",
        "importance.index[0] == 'marker'",
        "np.ptp(by_hospital['auc']) < 0.1",
        "by_hospital.loc['Referral', 'observed_expected_ratio_lower'] > 1",
        "by_hospital.loc['South', 'observed_expected_ratio_upper'] < 1",
        "after.scores['calibration_error'].item() < before.scores['calibration_error'].item()",
        "after.compute_net_benefit(0.2).eval('net_benefit > treat_all and net_benefit > 0').item()",
    ],
    "7_a_provenance_study": [
        "by_origin.loc['(unknown)', 'chance'] > 0.75 and by_origin.loc['(unknown)', 'flagged'] > 0.7",
        "verdicts['flagged'][origin != '(unknown)'].mean() < 0.12",
        "shares['truth'].between(shares['lower'], shares['upper']).sum() >= 3",
        "abs(shares['share'] - shares['truth']).sum() < abs(shares['counted'] - shares['truth']).sum() / 2",
        "ratios['ratio'].unstack().idxmax(axis=1).tolist() == ['North', 'Ridge', 'Shore']",
        "ratios['ratio'].unstack().max(axis=1).idxmin() == 75",
        "set(gains.loc['high Sr'].nlargest(2).index) == {'Rb', 'Zr'}",
        "gains.loc['low Sr'].max() < gains.loc['high Sr'].max() / 2",
    ],
    "8_words": [
        "all(0.42 < results[name]['accuracy'] < 0.58 for name in ('BayesianNB', 'MultinomialNB'))",
        "all(abs(own['confidence'] - own['accuracy']) < 0.08 for own in results.values())",
        "abs(results['BayesianNB']['log loss'] - results['MultinomialNB']['log loss']) < 0.08",
        "kinds[chances[:2].argmax(axis=1)].tolist() == ['painting', 'photograph']",
        "reasons.loc['lady', 'evidence'] > 0",
        "np.ptp(ends[0, 0]) > 0.3",
        "np.allclose(chances[-1], train['kind'].value_counts(normalize=True)[kinds], atol=0.01)",
        "results['BayesianNB, with the year']['log loss'] < results['BayesianNB']['log loss']",
        "new_artists.scores['log_loss_upper'].min() > np.log(3) - 0.03",
        "new_artists.differences.loc['naive Bayes', 'overconfidence'] < 0",
    ],
}
# The only warnings allowed: those that the tutorial's text discusses.
WARNINGS = {
    "2_saying_what_you_know": "contradict a belief",
    "3_uncertainty_and_decisions": "No class explains",
    "5_the_posterior_in_arviz": "Pareto",
    "6_a_clinical_study": "No class explains",
    "7_a_provenance_study": "No class explains",
}
MAX_BYTES = 250_000
MACHINE_PATH = re.compile(r"(?<![\w.])/(home|Users|root|tmp|var|usr|work)/|site-packages|ipykernel_\d")

EACH_TUTORIAL = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def get_printed_text(notebook):
    return "".join(output.get("text", "") for output in list_outputs(notebook))


def has_figure(cell):
    return any("image/png" in output.get("data", {}) for output in cell.outputs)


@pytest.mark.slow
@EACH_TUTORIAL
def test_tutorial_runs_and_claims_hold(path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += [nbformat.v4.new_code_cell(f"assert {claim}") for claim in CLAIMS[path.stem]]
    run_notebook(notebook)

    warnings = [line for line in get_printed_text(notebook).splitlines() if "Warning: " in line]
    assert all(path.stem in WARNINGS and WARNINGS[path.stem] in line for line in warnings), warnings


@EACH_TUTORIAL
def test_committed_tutorial_has_clean_outputs(path):
    code = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), "Run `make notebooks`."

    drawing = [cell for cell in code if re.search(r"plots\.|az\.plot_|plt\.subplots", cell.source)]
    assert drawing
    assert all(map(has_figure, drawing))
    assert path.stat().st_size < MAX_BYTES
    assert not MACHINE_PATH.search(path.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_outputs_are_stripped_of_paths_and_progress_bars():
    source = """
import warnings
from tqdm import tqdm

list(tqdm(range(3), leave=False))
warnings.warn("Take care.")
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    run_notebook(notebook)
    assert get_printed_text(notebook) == "UserWarning: Take care.\n"
