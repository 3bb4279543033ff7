"""The imports that the docs of released versions show keep working, from the module that defines them."""

from pkgutil import resolve_name

import pytest

DOCUMENTED = {
    "data.checks": "check",
    "data.datasets": "hourly_farms la_haute_borne simbench",
    "data.read": "read_table",
    "forecast.assessment": "Thresholds",
    "forecast.backtest": "backtest",
    "forecast.base": "Task",
    "forecast.baselines": "Climatology Persistence",
    "forecast.compare": "compare",
    "forecast.fitted": "fit",
    "forecast.models": "MODELS",
    "forecast.saving": "load save",
    "forecast.scores": "METRICS",
    "papers.sagru": "SAGRU",
    "report": "begin say show show_verdicts",
    "runtime.jobs": "run_jobs",
    "scenarios.choose": "typical_days",
    "scenarios.clustering": "Clustering",
    "scenarios.days": "to_days",
    "scenarios.export": "pypsa_snapshots",
    "scenarios.fidelity": "errors",
    "studies.grgan.claims": "MISSING judge",
    "studies.records": "Place Runs by_block",
    "studies.reference": "published",
    "studies.rules": "Comparison over",
    "studies.run": "Run",
    "studies.sagru": "attention_study",
    "studies.verdicts": "Claim findings",
}


@pytest.mark.parametrize(
    ("module", "name"), [(key, name) for key, names in DOCUMENTED.items() for name in names.split()]
)
def test_a_documented_name_is_defined_in_its_module(module, name):
    value = resolve_name(f"windlib.{module}:{name}")
    assert getattr(value, "__module__", f"windlib.{module}").startswith(f"windlib.{module}")
