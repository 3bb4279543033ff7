"""Describing the papers and their studies: cards, figures, hyperparameters, retraining and data sets.

The HTML is in templates/cards.html.
"""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from windlib.report.claim_tables import (
    ADDED_TESTS,
    MAIN_CLAIMS,
    OTHER_CLAIMS,
    TEMPLATE_CONTEXT,
    format_verdict_counts,
    get_claim_group,
    group_by_paper,
    render_summary,
    select_reported_results,
    uses_public_data,
)
from windlib.report.notebook import render_download, render_glossary_terms, say, show_html
from windlib.report.rendering import load_macros
from windlib.studies.papers import PAPERS, PaperSummary, get_paper_name, import_claims
from windlib.studies.records import PROTOCOL_NAMES
from windlib.studies.reference import ScoreTable, describe_retraining, get_score_table, load_tuning_table
from windlib.studies.run import Run
from windlib.studies.tuning import TIE_TOLERANCE

AGREEMENT_COLUMNS = {
    "cases": "How many cases were retrained",
    "difference": "The retrained score less the published one, in % of the latter",
    "tolerance": "The largest difference that counts as noise, in %",
    "agrees": "Whether the difference is within the tolerance",
}
HYPERPARAMETER_COLUMNS = {
    "method": "The methods that have this setting",
    "setting": "The hyperparameter",
    "paper": "Its value under the paper's protocol",
    "fair": "Its value under the fair protocol",
    "stated": "Whether the paper gives the value",
}
TUNING_COLUMNS = {
    "setting": "The hyperparameter that was varied, while the others stayed at a starting point",
    "value": "The value that was tried",
    "measure": "What the error is, and on which data",
    "error": "The error with that value",
    "chosen": "Whether the search selected this value",
}


class DatasetCredit(NamedTuple):
    content: str
    credit: str
    url: str


DATASET_CREDITS = {
    "La Haute Borne": DatasetCredit(
        "Four turbines of one French farm in 2014 and 2015, with measured weather",
        "ENGIE, under Etalab's Open Licence 2.0",
        "https://opendata-renewables.engie.com",
    ),
    "GEFCom2014": DatasetCredit(
        "Ten farms in 2012 and 2013, with real forecasts of the wind",
        "The wind track of the Global Energy Forecasting Competition 2014 (Hong et al. 2016)",
        "https://github.com/greenlytics/gefcom2014-wind",
    ),
    "Chinese farms": DatasetCredit(
        "Nine farms in two groups of neighbours, for one year",
        "A public research repository",
        "https://github.com/dujuanjuan-svg/Data-and-code-of-Spatiotemporal-wind-power-forecasting",
    ),
    "enda": DatasetCredit(
        "Four small French farms in 2020, with real forecasts of the wind",
        "Enercoop, in the examples of the library enda",
        "https://github.com/enercoop/enda",
    ),
    "Kaggle sites": DatasetCredit(
        "Two anonymous sites from 2017 to 2021, whose power may not be metered",
        "Mubashir Rahim, on Kaggle",
        "https://github.com/adominas20/wind_power_insights",
    ),
    "SimBench": DatasetCredit(
        "Benchmark profiles of wind, PV and load for 2016, which are not one region's meters",
        "SimBench, under the Open Database License 1.0",
        "https://github.com/e2nIEE/simbench",
    ),
    "Germany": DatasetCredit(
        "National wind, PV and load in 2019 and 2021",
        "The examples of the ASSUME project",
        "https://github.com/assume-framework/assume",
    ),
    "Europe": DatasetCredit(
        "Hourly wind, PV and load of 28 countries in 2017, whose wind and PV are simulated",
        "EnergyScope Multi-Cells, with Renewables.ninja's simulations under CC BY-NC 4.0",
        "https://github.com/energyscope/EnergyScope_multi_cells",
    ),
}
"""Each key is the prefix of the data set's values in the column "dataset" of claim results."""
_MACROS = load_macros("cards.html", TEMPLATE_CONTEXT)


def get_paper_description(paper: str) -> PaperSummary | None:
    """Return the paper's optional description."""
    return getattr(import_claims(paper), "SUMMARY", None)


def show_cards(results: pd.DataFrame, root: str = "../") -> None:
    """Display a card for each paper: its idea, the verdicts on its main claims, and those of its other tests in brief.

    Parameters
    ----------
    results : DataFrame
        Claim results, as `get_claim_results` returns them.
    root : str, default "../"
        The relative URL of the notebooks' top directory.
    """
    for paper, rows in group_by_paper(select_reported_results(results)).items():
        verdicts = rows[rows["decides"]]
        groups = verdicts["claim"].map(get_claim_group)
        main = verdicts[groups == MAIN_CLAIMS]
        counts = {name: format_verdict_counts(main[main["protocol"] == key]) for key, name in PROTOCOL_NAMES.items()}
        fair = verdicts[verdicts["protocol"] == "fair"]
        others = {group: fair[groups[fair.index] == group].to_dict("records") for group in (OTHER_CLAIMS, ADDED_TESTS)}
        table = render_summary(rows, (MAIN_CLAIMS,), uses_public_data(results), root) if len(main) else ""
        card = _MACROS.render_card(
            paper, PAPERS[paper].title, get_paper_description(paper), counts, table, others, root
        )
        show_html(card + render_glossary_terms(card, root))


def show_retraining(run: Run, papers: Iterable[str] | None = None) -> None:
    """Display one sentence on how much of the score table was retrained, and whether it agrees with the published one.

    Parameters
    ----------
    run : Run
        As `begin` returns it.
    papers : iterable of str, optional
        Keys of `PAPERS`. By default all.
    """
    say(f"**{describe_retraining([get_score_table(run, paper) for paper in papers or PAPERS])}**")


def show_agreement(table: ScoreTable, root: str = "") -> None:
    """Display, for each retrained method, the score that comes closest to disagreeing with the published one.

    Parameters
    ----------
    table : ScoreTable
        As `get_score_table` returns it. Nothing is displayed unless it has retrained runs.
    root : str, default ""
        The relative URL of the notebooks' top directory.
    """
    if (scores := table.agreement).empty:
        return
    used_fraction = (scores["difference"].abs() / scores["tolerance"]).fillna(float("inf"))
    closest = scores.loc[used_fraction.groupby(scores["method"], sort=False).idxmax()]
    title = f"Agreement of {PAPERS[table.paper].title}"
    description = get_paper_description(table.paper)
    sample = description.sample if description and table.run.is_sample else ""
    html = _MACROS.render_agreement(title, sample, closest.to_dict("records"))
    show_html(html + render_glossary_terms(html, root) + render_download(scores, title, AGREEMENT_COLUMNS))


def show_hyperparameters(paper: str, root: str = "../") -> None:
    """Display the hyperparameters of a paper's study under both protocols, and whether the paper states each.

    Parameters
    ----------
    paper : str
        A key of `PAPERS`, such as "sagru".
    root : str, default "../"
        The relative URL of the notebooks' top directory.
    """
    claims = import_claims(paper)
    if not hasattr(claims, "list_hyperparameters"):
        say("This study lists no hyperparameters.")
        return
    settings = claims.list_hyperparameters()
    title = f"Hyperparameters of {PAPERS[paper].title}"
    by_method = {method: rows.to_dict("records") for method, rows in settings.groupby("method", sort=False)}
    table = _MACROS.render_hyperparameters(by_method)
    show_html(table + render_glossary_terms(table, root) + render_download(settings, title, HYPERPARAMETER_COLUMNS))


def show_tuning(paper: str) -> None:
    """Display each hyperparameter's grid with the error of each value, and mark the selected one.

    Parameters
    ----------
    paper : str
        A key of `PAPERS`, such as "sagru".
    """
    trials = load_tuning_table().query("paper == @paper")
    if trials.empty:
        say("No tuning grid is published for this paper.")
        return
    grids: dict[str, dict] = {}
    for (measure, method, setting), grid in trials.groupby(["measure", "method", "setting"], sort=False):
        grids.setdefault(str(measure), {})[method, setting] = grid.to_dict("records")
    lowest_errors = trials.groupby(["measure", "method", "setting"])["error"].transform("min")
    has_ties = (trials["chosen"] & (trials["error"] > lowest_errors)).any()
    table = _MACROS.render_tuning(grids, f"{TIE_TOLERANCE:.1%}" if has_ties else "")
    download = render_download(trials, f"Tuning of {PAPERS[paper].title}", TUNING_COLUMNS)
    show_html(table + render_glossary_terms(table, "../") + download)


def show_counterparts(papers: Iterable[str] | None = None, root: str = "../") -> None:
    """Display the papers' figures and tables, each with a link to our replication of it.

    Parameters
    ----------
    papers : iterable of str, optional
        Keys of `PAPERS`. By default all.
    root : str, default "../"
        The relative URL of the notebooks' top directory.
    """
    counterparts = {
        PAPERS[paper].title: description.counterparts
        for paper in papers or PAPERS
        if (description := get_paper_description(paper))
    }
    table = _MACROS.render_counterparts(counterparts, root)
    show_html(table + render_glossary_terms(table, root))


def find_dataset_uses(results: pd.DataFrame) -> dict[str, str]:
    """Map each public data set in `results` to the comma-separated titles of the papers that use it."""
    uses = {}
    for name in DATASET_CREDITS:
        papers = results["claim"][results["dataset"].str.startswith(name)].map(get_paper_name).unique()
        if len(papers):
            uses[name] = ", ".join(PAPERS[paper].title for paper in papers)
    return uses


def show_datasets(results: pd.DataFrame, root: str = "../") -> None:
    """Display the public data sets behind claim results, with their credits.

    Parameters
    ----------
    results : DataFrame
        Claim results.
    root : str, default "../"
        The relative URL of the notebooks' top directory.
    """
    if not (uses := find_dataset_uses(results)):
        say("This run used your own files, and none of the public data sets.")
        return
    table = _MACROS.render_datasets(uses, DATASET_CREDITS)
    show_html(table + render_glossary_terms(table, root))
