"""Render the README's figures: python -m docs.images.remake"""

import io
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from bayesnb import BayesianNB, plots
from bayesnb.plots.style import COLOURS
from notebooks.remake import compress_png

IMAGE_DIRECTORY = Path(__file__).parent
MODEL_DIRECTORY = IMAGE_DIRECTORY.parent.parent / "models"
HEIGHT, WEIGHT = "身高 height (cm)", "体重 weight (kg)"
NEW_STUDENT = {HEIGHT: 169, WEIGHT: 49}


def plot_students() -> Figure:
    X = pd.read_csv(MODEL_DIRECTORY / "students.csv").rename(columns={"身高": HEIGHT, "体重": WEIGHT})
    y = X.pop("性别").map({"女": "女 female", "男": "男 male"})
    model = BayesianNB(random_state=0).fit(X, y)
    probabilities, intervals = model.predict_with_interval(pd.DataFrame([NEW_STUDENT]))
    probability, (low, high) = probabilities[0, 1], intervals[0, 1]

    figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 4.2), width_ratios=(1, 1.1), layout="constrained")
    plots.density(model, HEIGHT, ax=left).title.set_text("Four students: each class's height")
    plots.decision_map(model, HEIGHT, WEIGHT, ax=right).title.set_text("Which class is a fifth student?")
    right.plot(*NEW_STUDENT.values(), "*", color="black", markeredgecolor="white", markersize=16)
    right.annotate(
        f"P(male) = {probability:.2f}\n90% interval: {low:.2f} to {high:.2f}",
        tuple(NEW_STUDENT.values()),
        (-10, -62),
        textcoords="offset points",
        bbox={"boxstyle": "round", "facecolor": "white", "edgecolor": "grey"},
        arrowprops={"arrowstyle": "-", "shrinkB": 7},
    )
    return figure


def plot_posterior() -> Figure:
    X = pd.read_csv(MODEL_DIRECTORY / "penguins.csv")
    y = X.pop("species")
    model = BayesianNB(random_state=0).fit(X, y)

    plot_collection = az.plot_dist(
        model.idata_,
        var_names=["mean"],
        coords={"feature": ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]},
        cols=["feature"],
        aes={"color": ["class"]},
        color=list(COLOURS[:3]),
        visuals={
            "face": {"alpha": 0.25},
            "credible_interval": False,
            "point_estimate": False,
            "point_estimate_text": False,
        },
        figure_kwargs={"figsize": (11.5, 3), "layout": "constrained"},
    )
    plot_collection.add_title("344 penguins: the posterior of each species' mean")
    plot_collection.add_legend("class")
    return plot_collection.viz["figure"].item()


if __name__ == "__main__":
    for name, create_figure in {"students": plot_students, "posterior": plot_posterior}.items():
        png = io.BytesIO()
        create_figure().savefig(png, format="png", dpi=130)
        (IMAGE_DIRECTORY / f"{name}.png").write_bytes(compress_png(png.getvalue()))
