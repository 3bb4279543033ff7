"""The table of scores: the published records of the reference run, in which retrained runs replace their counterparts.

Every verdict on the public data is computed from this one table. A profile only decides which runs are retrained.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import pandas as pd

from windlib.runtime.files import REFERENCE
from windlib.studies.agreement import check_agreement
from windlib.studies.papers import PAPERS, import_claims
from windlib.studies.records import PROTOCOLS, Runs
from windlib.studies.rules import Comparison
from windlib.studies.run import Run
from windlib.studies.verdicts import SCORE_TABLE, add_validation_notes, evaluate_checks, findings

PROVENANCE_PATH = REFERENCE / "provenance.json"
MAX_NAMED_METHODS = 6
"""The number of disagreeing methods that `describe_retraining` names for each paper."""


class StudyResult(Protocol):
    """What a paper's experiment returns."""

    @property
    def run(self) -> Run: ...

    @property
    def runs(self) -> Runs: ...


def get_runs_path(paper: str) -> Path:
    return REFERENCE / "runs" / f"{paper}.parquet"


def get_figure_path(paper: str) -> Path:
    return REFERENCE / "figures" / f"{paper}.parquet"


@cache
def published(paper: str) -> Runs:
    """Load the records of the reference run.

    Parameters
    ----------
    paper : str
        A key of `PAPERS`, such as "grgan".

    Returns
    -------
    Runs
        The records of the study and of its robustness checks. It is empty if the paper has not been published.
    """
    path = get_runs_path(paper)
    return Runs.load(path) if path.is_file() else Runs()


def load_tuning_table() -> pd.DataFrame:
    """Load the hyperparameter grids that `make tuning` published."""
    return pd.read_csv(REFERENCE / "tuning.csv", dtype={"value": str})


def load_provenance() -> dict[str, dict[str, Any]]:
    """Load, for each published paper, the reference run's `commit`, `versions`, `machine` and `cpu_minutes`."""
    return json.loads(PROVENANCE_PATH.read_text()) if PROVENANCE_PATH.is_file() else {}


def import_robustness(paper: str) -> ModuleType | None:
    """Import the optional `robustness` module of `paper`."""
    name = f"windlib.studies.{paper}.robustness"
    return import_module(name) if find_spec(name) else None


@dataclass(frozen=True)
class ScoreTable:
    """The scores of one paper, and all that follows from them.

    Attributes
    ----------
    paper : str
        A key of `PAPERS`.
    run : Run
        The configuration of `trained`. Unless `run.enters_table`, nothing published is used.
    trained : Runs
        The records that were trained on this machine.
    """

    paper: str
    run: Run
    trained: Runs

    @property
    def published_runs(self) -> Runs:
        """The published records that `trained` is merged into."""
        return published(self.paper) if self.run.enters_table else Runs()

    @cached_property
    def runs(self) -> Runs:
        """All records."""
        return self.published_runs.merge(self.trained)

    @property
    def trained_count(self) -> int:
        """The number of runs that were trained on this machine."""
        return self.trained.run_count

    @property
    def total_count(self) -> int:
        """The number of runs in the table."""
        return self.runs.run_count

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """The result of `check_agreement` for the retrained runs."""
        metrics = getattr(import_claims(self.paper), "AGREEMENT_METRICS", None)
        return check_agreement(self.published_runs, self.trained, metrics)

    @property
    def agrees(self) -> bool:
        """Whether every retrained score agrees with the published one."""
        return bool(self.agreement["agrees"].all())

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The rows of checks.csv. Only a table with published records has any."""
        robustness = import_robustness(self.paper) if self.published_runs else None
        return evaluate_checks(self.runs, robustness.list_checks() if robustness else ())

    @cached_property
    def results(self) -> pd.DataFrame:
        """The result of `verdicts.findings` for all claims."""
        return self.judge_claims(import_claims(self.paper).CLAIMS)

    @cached_property
    def figure_data(self) -> pd.DataFrame:
        """The `panel`, `series`, `x` and `y` of the paper's main figure. It is empty if the paper defines none."""
        claims = import_claims(self.paper)
        if not hasattr(claims, "build_figure_data"):
            return pd.DataFrame(columns=["panel", "series", "x", "y"])
        return claims.build_figure_data(self.run) if self.trained else pd.read_parquet(get_figure_path(self.paper))

    def judge_claims(self, claim_ids: Iterable[str]) -> pd.DataFrame:
        """Return the result of `verdicts.findings` for some claims."""
        module = import_claims(self.paper)
        claims = {claim_id: module.CLAIMS[claim_id] for claim_id in claim_ids}
        is_judged = bool(self.published_runs) or self.run.judges(self.paper)
        results = findings(self.runs, claims, module.rules, is_judged, recordable=getattr(module, "RECORDABLE", None))
        if not self.run.enters_table:
            return results
        results = add_validation_notes(results, self.checks)
        return results.assign(run=SCORE_TABLE, trained_here=self.trained_count / self.total_count)


def train_runs(run: Run, paper: str) -> Runs:
    """Train the study of `paper`. In the full profile on the public data, train its robustness checks too."""
    robustness = import_robustness(paper) if run.profile == "full" and run.enters_table else None
    return Runs([*import_claims(paper).record(run), *(robustness.record_checks(run) if robustness else ())])


@cache
def _get_published_table(paper: str) -> ScoreTable:
    return ScoreTable(paper, Run("full"), Runs())


def get_score_table(run: Run | None, paper: str) -> ScoreTable:
    """Train the runs that the profile asks for, or load them from the cache, and return the table of scores.

    Parameters
    ----------
    run : Run or None
        With None, or the quick profile on the public data, the published table is returned and nothing is trained.
    paper : str
        A key of `PAPERS`.

    Returns
    -------
    ScoreTable
    """
    if run is None or (run.quick and not run.files and published(paper)):
        return _get_published_table(paper)
    return ScoreTable(paper, run, train_runs(run, paper))


def judge_records(
    paper: str, source: Run | StudyResult | Sequence[StudyResult], notebook: str | None = None
) -> pd.DataFrame:
    """Test the claims of a paper on the records of a study. This is each paper's `judge`.

    Parameters
    ----------
    paper : str
        A key of `PAPERS`.
    source : Run, study or sequence of studies
        A `Run` is trained first. The records of a study are used as they are, so the verdicts follow its settings.
    notebook : str, optional
        Test the claims of this notebook. The default is all claims for a `Run`, and for a study those that it has the
        records for.

    Returns
    -------
    DataFrame
        As from `verdicts.findings`. Records that repeat published runs are judged within the table of scores.
    """
    module = import_claims(paper)
    claim_ids = [claim_id for claim_id, claim in module.CLAIMS.items() if notebook in (None, claim.notebook)]
    if isinstance(source, Run):
        return ScoreTable(paper, source, module.record(source, notebook)).judge_claims(claim_ids)

    studies = source if isinstance(source, Sequence) else [source]
    run = min((study.run for study in studies), key=lambda run: (run.enters_table, run.judges(paper)))
    runs = Runs(record for study in studies for record in study.runs)
    if notebook is None:
        rules = module.rules("fair")
        claim_ids = [claim_id for claim_id in claim_ids if runs.score_keys.issuperset(rules[claim_id][0].score_keys)]
    return ScoreTable(paper, run, runs).judge_claims(claim_ids)


def get_claim_results(run: Run | None, papers: Iterable[str] | None = None) -> pd.DataFrame:
    """Return the results of all claims.

    Parameters
    ----------
    run : Run or None
        As in `get_score_table`.
    papers : iterable of str, optional
        Keys of `PAPERS`. The default is all.

    Returns
    -------
    DataFrame
        As from `verdicts.findings`.
    """
    return pd.concat([get_score_table(run, paper).results for paper in papers or PAPERS], ignore_index=True)


def get_reference_results(papers: Iterable[str] | None = None) -> pd.DataFrame:
    """Return `get_claim_results` for the published runs of `papers`, by default all that have any, without training."""
    return get_claim_results(None, papers or filter(published, PAPERS))


def get_check_results(paper: str, run: Run | None = None) -> pd.DataFrame:
    """Return the rows of checks.csv for `paper`, from the table of scores of `run`, by default the published one."""
    return get_score_table(run, paper).checks


def describe_retraining(tables: Sequence[ScoreTable]) -> str:
    """Say in one sentence how much of `tables` was trained on this machine, and whether it agrees."""
    trained_count = sum(table.trained_count for table in tables)
    total_count = sum(table.total_count for table in tables)
    if not any(table.published_runs for table in tables):
        return f"All {trained_count:,} runs were trained here, and nothing was taken from the published scores."
    if not trained_count:
        return f"None of the {total_count:,} published runs was retrained, so the verdicts are the published ones."

    score_count = sum(len(table.agreement) for table in tables)
    start = f"{trained_count:,} of the {total_count:,} runs ({trained_count / total_count:.1%}) were retrained here"
    noise = "the published ones within the noise of seeds and machines"
    failures = {table.paper: table.agreement.query("not agrees")["method"] for table in tables if not table.agrees}
    if not failures:
        return f"{start}, and all {score_count} tested scores agree with {noise}."
    methods = "; ".join(
        f"{PAPERS[paper].title}: {', '.join(names.unique()[:MAX_NAMED_METHODS])}" for paper, names in failures.items()
    )
    failure_count = sum(map(len, failures.values()))
    return f"{start}, and {failure_count} of {score_count} tested scores DISAGREE with {noise} ({methods})."


def list_changed_verdicts(table: ScoreTable) -> pd.DataFrame:
    """Judge the table again in three other ways, and list the verdicts that differ.

    Returns
    -------
    DataFrame
        The `claim`, the `protocol`, and its `first` and `second` verdict. If `change` is "seeds", these come from two
        disjoint halves of the seeds. If it is "clusters", the second treats each data set as one cluster, and if it is
        "shared seeds", the second has `Comparison.shared_seeds`.
    """

    def select_half(start: int) -> Runs:
        seeds = slice(start, None, 2)
        return Runs(record.select_seeds(seeds) if len(record.totals) > 1 else record for record in table.runs)

    halves = select_half(0), select_half(1)
    by_dataset = Runs(
        replace(record, place=record.place._replace(cluster=record.place.dataset)) for record in table.runs
    )
    rows = []
    for protocol in PROTOCOLS:
        whole, first, second, clustered = (runs.under(protocol) for runs in (table.runs, *halves, by_dataset))
        for claim_id, (rule, *_) in import_claims(table.paper).rules(protocol).items():
            if isinstance(rule, Comparison):
                verdict = rule(whole).verdict
                rows += [
                    ("seeds", claim_id, protocol, rule(first).verdict, rule(second).verdict),
                    ("clusters", claim_id, protocol, verdict, rule(clustered).verdict),
                    ("shared seeds", claim_id, protocol, verdict, replace(rule, shared_seeds=True)(whole).verdict),
                ]
    verdicts = pd.DataFrame(rows, columns=["change", "claim", "protocol", "first", "second"])
    return verdicts[verdicts["first"] != verdicts["second"]].reset_index(drop=True)
