"""The ten claims of the GR-GAN paper, the rules that test them, and the paper's summary.

Both protocols rank by MAPE, the paper's measure. A few calm days dominate it, so MAE is a further rule.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from windlib.bootstrap import compute_absolute_improvement
from windlib.errors import require_choice
from windlib.studies.grgan.cases import FEW_SIZE, FULL_SIZE, SIZE_NAMES, SMALL_DAY_COUNT, SMALL_SIZE, list_sites
from windlib.studies.grgan.experiment import (
    CONTROL,
    DISTANCE_RATIO,
    EXCESS_AUC,
    FAIR,
    GAN,
    GAPS,
    GENERATOR,
    LABEL_WEIGHTS,
    NETWORKS,
    RECORDED_METRICS,
    RGAN,
    build_network,
    main_study,
    run_generator_study,
    run_imputation_study,
)
from windlib.studies.papers import Counterpart, FigureSpec, PaperSummary
from windlib.studies.records import Measure, Record, Runs
from windlib.studies.reference import StudyResult, judge_records
from windlib.studies.rules import Comparison, Rule, mean_of, over
from windlib.studies.run import Run
from windlib.studies.verdicts import Claim

MISSING = "grgan/2_1_missing_values"
"""The notebook on missing values."""
EXPERIMENTS_NOTEBOOK = "grgan/3_experiments"
TABLES = "Section 3.3, Tables 1 and 2"
CLAIMS = {
    "GG-1": Claim(
        "With all training days, GR-GAN has a lower MAPE than Original-RGAN, the LSTM and SVR",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3, Fig. 3",
        main=True,
    ),
    "GG-2": Claim(
        "With all training days, GR-GAN has a lower MAPE than Original-RGAN, an earlier GAN",
        EXPERIMENTS_NOTEBOOK,
        "2.19 points of MAPE",
        TABLES,
        main=True,
    ),
    "GG-3": Claim(
        "With all training days, GR-GAN has a lower MAPE than an LSTM",
        EXPERIMENTS_NOTEBOOK,
        "0.33 points of MAPE",
        TABLES,
        main=True,
    ),
    "GG-4": Claim(
        "With 200 labelled days, both GANs have a lower MAPE than the LSTM and SVR",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3, Fig. 4",
        main=True,
    ),
    "GG-5": Claim(
        "Original-RGAN has a lower MAPE than the LSTM with 200 days, and a higher one with all days",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3, Fig. 4",
    ),
    "GG-6": Claim(
        "With all training days, all three networks have a lower MAPE than SVR",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3, Fig. 3",
    ),
    "GG-7": Claim(
        "With 60 labelled days and many unlabelled ones, the adversarial loss lowers the CNN's MAPE",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3",
        origin="added",
    ),
    "GG-8": Claim(
        "GR-GAN has a lower RMSE than persistence and climatology",
        EXPERIMENTS_NOTEBOOK,
        location="Section 3.3, Fig. 3",
        origin="added",
    ),
    "GG-9": Claim(
        "A classifier separates generated days from test days hardly better than it separates real training days",
        EXPERIMENTS_NOTEBOOK,
        location="Section 2",
        origin="added",
    ),
    "GG-10": Claim(
        "KNN imputation of the wind speed has a lower RMSE than filling gaps with the mean",
        MISSING,
        location="Section 2.1",
        origin="added",
    ),
}

DEFAULT_THRESHOLDS = {"MAPE": 2, "RMSPE": 2, "MAE": 0.25}
"""The smallest relevant improvement, in percentage points, where the paper gives no value. Chosen, not tuned."""
PAPER_IMPUTERS = {"wind speed": "KNN", "temperature": "EM"}
AGREEMENT_METRICS = ("MAE", "RMSE", "MAPE", "wind speed", "temperature")
ADVERSARIAL_OFF_WEIGHT = 1000
"""From this λ on, a typical MSE of 0.014 counts ten times as much as a typical adversarial loss of 1.4."""
FIGURE_DAY_COUNT = 31

RECORDABLE = {
    *product(
        [*NETWORKS, "SVR", "Ridge", "LightGBM", "Persistence", "Climatology"],
        [Measure(metric, size=size) for metric in RECORDED_METRICS for size in (*SIZE_NAMES.values(), FULL_SIZE)],
    ),
    *product(["Power curve"], [Measure(metric, size=SMALL_SIZE) for metric in RECORDED_METRICS]),
    *product([GAN], [EXCESS_AUC, DISTANCE_RATIO]),
    *product(
        ["EM or KNN", "mean", "interpolation"],
        [Measure(channel, gap=gap) for channel in PAPER_IMPUTERS for gap in GAPS],
    ),
}
"""The scores that `rules` may select. Any other is an error."""


def rules(protocol: str) -> dict[str, list[Rule]]:
    """Return the rules of each claim, which both protocols share. The first of a claim's rules gives the verdict."""
    by_mape, by_mae = build_ranking_rules("MAPE"), build_ranking_rules("MAE")
    rankings: dict[str, list[Rule]] = {claim_id: [rule, by_mae[claim_id]] for claim_id, rule in by_mape.items()}
    rankings["GG-1"].append(build_ranking_rules("RMSPE")["GG-1"])
    rankings["GG-4"].append(
        build_comparison(
            "MAPE",
            [(GAN, baseline, SMALL_SIZE) for baseline in ("LSTM", "SVR")],
            f"GR-GAN over the better of LSTM and SVR with {SMALL_SIZE}",
        )
    )
    rankings["GG-7"].append(build_comparison("MAPE", [(GAN, "CNN", SMALL_SIZE)]))
    over_naive = [over(GAN, baseline, Measure("RMSE", size=FULL_SIZE)) for baseline in ("Persistence", "Climatology")]
    excess_auc = "a classifier's AUC on generated days, less that on real ones"
    distance = "their distance from the training days, relative to that of test days"
    return rankings | {
        "GG-8": [Comparison(over_naive, "GR-GAN over the better of persistence and climatology with all days, RMSE")],
        "GG-9": [
            Comparison(
                [mean_of(GAN, EXCESS_AUC)], excess_auc, "AUC", default_threshold=0.1, at_most=True, limits=(-1, 1)
            ),
            Comparison([mean_of(GAN, DISTANCE_RATIO)], distance, "ratio", default_threshold=0.5, limits=(0, np.inf)),
        ],
        "GG-10": [
            compare_imputation(baseline, [channel])
            for baseline, channel in product(("mean", "interpolation"), PAPER_IMPUTERS)
        ],
    }


def build_ranking_rules(metric: str, small: str = SMALL_SIZE, full: str = FULL_SIZE) -> dict[str, Comparison]:
    """Build the rules of GG-1 to GG-7 on `metric`. A control has one size, which it passes as `small` and `full`."""
    over_other_three = [(GAN, baseline, full) for baseline in (RGAN, "LSTM", "SVR")]
    with_few_days = [(method, baseline, small) for method, baseline in product((GAN, RGAN), ("LSTM", "SVR"))]
    crossover = [(RGAN, "LSTM", small), ("LSTM", RGAN, full)]
    over_svr = [(network, "SVR", full) for network in (GAN, RGAN, "LSTM")]
    return {
        "GG-1": build_comparison(metric, over_other_three, f"GR-GAN over the best of the other three with {full}"),
        "GG-2": build_comparison(metric, [(GAN, RGAN, full)], paper=2.19 if metric == "MAPE" else np.nan),
        "GG-3": build_comparison(metric, [(GAN, "LSTM", full)], paper=0.33 if metric == "MAPE" else np.nan),
        "GG-4": build_comparison(metric, with_few_days, f"the weaker GAN over the better of LSTM and SVR with {small}"),
        "GG-5": build_comparison(
            metric, crossover, f"the smaller of Original-RGAN's lead with {small} and the LSTM's with all"
        ),
        "GG-6": build_comparison(metric, over_svr, f"the weakest network over SVR with {full}"),
        "GG-7": build_comparison(metric, [(GAN, "CNN", FEW_SIZE)]),
    }


def build_comparison(
    metric: str, pairs: list[tuple[str, str, str]], label: str = "", paper: float = np.nan
) -> Comparison:
    """Build a rule on the smallest error reduction, in points, among `pairs` of (method, baseline, training size)."""
    return Comparison(
        [
            over(method, baseline, Measure(metric, size=size), compute_absolute_improvement)
            for method, baseline, size in pairs
        ],
        label=f"{label}, {metric}" if label else "",
        unit="points",
        paper=paper,
        default_threshold=DEFAULT_THRESHOLDS[metric],
        missing_note=f"it needs over {SMALL_DAY_COUNT} training days",
    )


def compare_imputation(baseline: str, channels: list[str]) -> Comparison:
    """Build a rule on the smallest improvement of the paper's imputation, over `channels` and all `GAPS`."""
    contrasts = [over("EM or KNN", baseline, Measure(channel, gap=gap)) for channel, gap in product(channels, GAPS)]
    imputers = " and ".join(PAPER_IMPUTERS[channel] for channel in channels)
    label = f"{imputers} over {baseline}, the least improvement in RMSE"
    return Comparison(contrasts, label, missing_note=f"it needs hourly {' and '.join(channels)}")


def check_data(run: Run) -> None:
    """Raise `InputError` if the study cannot run on `run.files`."""
    list_sites(run)


def record(run: Run, notebook: str | None = None) -> Runs:
    """Run all experiments, or only those of `notebook`, and return the records."""
    require_choice("notebook", notebook, (None, MISSING, EXPERIMENTS_NOTEBOOK))
    records: list[Record] = []
    if notebook != MISSING:
        records += [*main_study(run).runs, *run_generator_study(run).runs]
    if notebook != EXPERIMENTS_NOTEBOOK:
        records += run_imputation_study(run).runs
    return Runs(records)


def judge(source: Run | StudyResult | Sequence[StudyResult], notebook: str | None = None) -> pd.DataFrame:
    """Test the paper's claims.

    Parameters
    ----------
    source : Run, study or sequence of studies
        A `Run` is trained first. A study, such as the result of `main_study`, is judged by its own records.
    notebook : str, optional
        `MISSING` or `EXPERIMENTS_NOTEBOOK`, to test only its claims.

    Returns
    -------
    DataFrame
        The columns of `claims.csv` (docs/reproducing.md).
    """
    return judge_records("grgan", source, notebook)


def list_hyperparameters() -> pd.DataFrame:
    """Tabulate the hyperparameters of the study's models. The paper states none, so the protocols share them."""
    networks = {method: build_network(Run("full"), method) for method in (*NETWORKS, GENERATOR)}
    gan, generator = networks[GAN], networks.pop(GENERATOR)
    rows = [
        ("All networks", "training steps", gan.steps),
        ("All networks", "batch size", gan.batch),
        ("GANs and CNN", "convolution channels", gan.architecture["width"]),
        ("GANs and CNN", "kernel size", gan.architecture["kernel"]),
        ("GANs and CNN", "features", gan.architecture["features"]),
        ("GANs", "noise values", gan.network_type(**gan.architecture).noise),
        ("LSTM", "units", networks["LSTM"].architecture["units"]),
        *((name, "learning rate; weight decay", f"{m.learning_rate:g}; {m.decay:g}") for name, m in networks.items()),
        *((method, f"λ, {task}", f"{weight:,g}") for (method, task), weight in LABEL_WEIGHTS.items()),
        ("SVR", "cost C; kernel width (gamma × inputs); epsilon", "; ".join(f"{v:g}" for v in FAIR["SVR"].values())),
    ]
    table = pd.DataFrame([(method, setting, str(value), str(value)) for method, setting, value in rows])
    descriptions = [f"{m.architecture['width']}; {m.steps:,}; {m.candidates[0]:,g}" for m in (gan, generator)]
    table.loc[len(table)] = "GAN of GG-9", "channels; steps; λ", *descriptions
    return table.set_axis(["method", "setting", "paper", "fair"], axis=1).assign(stated=False)


def build_figure_data(run: Run) -> pd.DataFrame:
    """Redraw Fig. 3 for the first site: the first test month, with the first seed of the paper's four models."""
    study = main_study(run)
    site = study.sites[0]
    trial = study.trials[site.name, list(site.sizes)[-1]]
    series = {"Observed": trial.actual} | {name: trial.forecasts[name][0] for name in (GAN, RGAN, "LSTM", "SVR")}
    table = pd.DataFrame(series).head(FIGURE_DAY_COUNT).mul(100)
    table = table.assign(panel=site.name, x=table.index + 1).melt(["panel", "x"], var_name="series", value_name="y")
    return table[["panel", "series", "x", "y"]]


def describe_results(runs: Runs) -> list[str]:
    """Describe the selected λ, the ablation, and how the errors depend on the inputs."""
    runs = runs.under("fair")
    weights = [LABEL_WEIGHTS[GAN, task] for task in (FEW_SIZE, SMALL_SIZE, CONTROL)]
    sentences = [
        f"On development data, validation selects λ = {weights[0]:,g} for GR-GAN with {FEW_SIZE} and {weights[1]:,g} "
        f"with {SMALL_SIZE}. The same procedure selects {weights[2]:,g} in the positive control."
    ]
    off_sizes = [size for size in (FEW_SIZE, SMALL_SIZE) if LABEL_WEIGHTS[GAN, size] >= ADVERSARIAL_OFF_WEIGHT]
    if off_sizes:
        sentences.append(
            f"So with {' and with '.join(off_sizes)} validation all but switches the adversarial loss off, and GR-GAN "
            "is nearly its own CNN."
        )
    for baseline, size, subject in (("CNN", FEW_SIZE, "its CNN"), ("Ridge", FULL_SIZE, "ridge regression")):
        if np.isfinite((result := build_comparison("MAPE", [(GAN, baseline, size)])(runs)).low):
            sentences.append(
                f"With {size} labelled, GR-GAN's improvement in MAPE over {subject} is {result.ours:.2f} points "
                f"[{result.low:.2f}, {result.high:.2f}]."
            )
    by_track = {
        track: rules("fair")["GG-8"][0](Runs(record for record in runs if record.place.track == track)).ours
        for track in dict.fromkeys(record.place.track for record in runs)
    }
    if gains := [f"{gain:.0f}% ({track})" for track, gain in by_track.items() if np.isfinite(gain)]:
        sentences.append(
            f"By kind of input, its improvement in RMSE over persistence and climatology is {' and '.join(gains)}."
        )
    return sentences


SUMMARY = PaperSummary(
    topic="forecasting a wind farm's daily energy from few days",
    title="",
    authors=("Luan Yi", "Yan Wenlin", "Liu Yan", "Yang Yongqiang"),
    affiliation="Yunnan Electric Power Dispatching and Control Centre; North China Electric Power University",
    idea="In a generative adversarial network (GAN), a generator produces days of data, and a discriminator learns to "
    "distinguish them from real days. Here the discriminator also forecasts a day's energy, so it can learn from "
    "unlabelled days too.",
    sample="every method on La Haute Borne, with all seeds",
    curve=FigureSpec(
        "GR-GAN's lead over its CNN against λ, with 60 labelled days",
        "λ, the weight of the supervised loss",
        "Reduction of MAPE, points",
        log_x=True,
    ),
    figure=FigureSpec("Day-ahead forecasts of the first test month", "Day of the test", "Daily energy, % of capacity"),
    limitations=(
        "Our copy lacks eq. 3, the figures and the tables, and the paper gives no hyperparameter, so the networks and "
        "their loss are our reconstruction.",
        "The paper trains on three to five years, while most of our farms have at most one.",
        "When five verdicts were still inconclusive, we added five earlier test years of the two Kaggle sites. The "
        "years of one site form a cluster. Six were inconclusive after that, and we added enda's four farms.",
        "Only GEFCom2014 and enda have archived weather forecasts, and enda's lead times are unknown. The other farms "
        "are forecast from their history alone.",
        "The controls have 60 labelled days and select only λ anew: they show that the procedure can detect a gain, "
        "not that wind data resembles them. We chose the control from three designs.",
        "These also changed after our first release, and were not rerun in their earlier form: Original-RGAN's λ was "
        "10, GG-9 had other farms and a second condition, and GG-10 was scored on the test days.",
    ),
    observations=describe_results,
    steps=(
        "Raw records",
        "Flag faults,\nand fill gaps",
        "One scaled sample\nfor each day",
        "The generator\nmakes up days",
        "The discriminator learns\nrealness and energy",
        "The next day's\nenergy",
    ),
    counterparts=(
        Counterpart("Fig. 1", "The pipeline", MISSING, "The pipeline"),
        Counterpart("Fig. 2", "GR-GAN's structure", "grgan/2_2_model", "Step 4: the losses"),
        Counterpart("Fig. 3", "A month of forecasts", EXPERIMENTS_NOTEBOOK, "Fig. 3: a month of forecasts"),
        Counterpart(
            "Fig. 4", "Error against training days", EXPERIMENTS_NOTEBOOK, "Fig. 4: error against training days"
        ),
        Counterpart("Tables 1 and 2", "The errors", EXPERIMENTS_NOTEBOOK, "Tables 1 and 2: the errors"),
    ),
    methods=(*NETWORKS, "SVR", "Ridge", "Persistence", "Climatology"),
    scores={
        str(measure): ("fair", str(measure))
        for measure in (Measure(metric, size=size) for metric in ("MAPE", "MAE") for size in (SMALL_SIZE, FULL_SIZE))
    },
)
