"""`windlib fit`, `forecast`, `backtest` and `evaluate`, with the options that they share."""

import argparse
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from windlib.commands import add_input_options, add_reading_options, get_reading_options, print_result
from windlib.errors import InputError
from windlib.forecast.models import MODELS
from windlib.runtime.files import check_outputs, rename_stale_outputs, stage_outputs
lazy from windlib.data.read import Inputs, read_inputs
lazy from windlib.data.read.vendors import group_by_vendor
lazy from windlib.data.write import validate_output_format, write_table
lazy from windlib.forecast.assessment import Thresholds
lazy from windlib.forecast.compare import compare
lazy from windlib.forecast.evaluation import evaluate, read_forecasts
lazy from windlib.forecast.fitted import ForecastWarning, fit
lazy from windlib.forecast.results import BacktestResult
lazy from windlib.forecast.saving import load
lazy from windlib.report import command_reports

MODEL_NAMES = ", ".join(MODELS)
RESULT_TABLES = ("forecasts", "scores", "scores_by_month", "scores_by_lead")
"""The attributes of a result that are written, each as NAME.csv."""
REPORT = "report.html"
FARM_REPORT_PATTERN = "report-farm-*.html"


def _add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="the farms' history: time, farm and power")
    add(
        "--weather",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="weather forecasts, of the past too; repeatable. Name its columns with --column weather.ROLE=HEADER",
    )
    add(
        "--present",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a vendor's forecast, for the model blend: time, forecast, and any issued and quantiles; repeatable",
    )
    _add_plan_argument(parser)
    add_reading_options(parser)
    add_input_options(parser, weather="a --weather file", present="a --present file")


def _add_plan_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--availability",
        type=Path,
        metavar="FILE",
        help="the availability plan: time (or start and end), farm, and availability, capacity or limit",
    )


def _add_quantiles_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quantiles", type=int, default=3, choices=(3, 9, 19, 99), help="how many: 3 gives q10, q50 and q90"
    )


def _add_result_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tolerance", type=float, default=25, metavar="PERCENT", help="of capacity, for a point (default 25)")
    add("--accuracy", type=float, default=80, metavar="PERCENT", help="that a day must reach (default 80)")
    add("--no-report", dest="report", action="store_false", help="write the tables alone")
    add("--out", required=True, type=Path, metavar="DIR", help="the directory for the tables and the report")


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_schedule = parser.add_mutually_exclusive_group(required=True).add_argument
    add_schedule("--horizon", metavar="DURATION", help="how far to forecast, such as 4h, 24h or 31d")
    add_schedule("--day-ahead", metavar="TIME", help="issue at this time of day, such as 10:00, for the next day")
    add("--meter-delay", metavar="DURATION", help="how long after the end of its interval power can be used")
    add("--weather-delay", metavar="DURATION", help="how long after its `issued` an NWP run can be used")
    add("--step", metavar="DURATION", help="average the history to this step first, such as 15min or 1d")
    add("--seeds", type=int, default=1, metavar="N", help="average N trained members (default 1)")


def _get_training_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("horizon", "day_ahead", "meter_delay", "weather_delay", "step", "seeds", "capacity")
    return {name: getattr(arguments, name) for name in names}


def _get_sources(arguments: argparse.Namespace, outputs: list[Path], *other_inputs: Path) -> list[Any]:
    """Return the paths of the inputs, in the order of `Inputs`. None of the `outputs` may replace an input."""
    named = [text.split("=", 1) for text in arguments.present if "=" in text and not Path(text).exists()]
    vendors = group_by_vendor([Path(text) for text in arguments.present if text.split("=", 1) not in named])
    for name, file in named:
        vendors.setdefault(name, []).append(Path(file))
    plan = filter(None, [arguments.availability])
    check_outputs(outputs, [*other_inputs, *arguments.files, *arguments.weather, *plan, *chain(*vendors.values())])
    return [arguments.files, arguments.weather or None, arguments.availability, vendors]


def _to_keywords(inputs: Inputs) -> dict[str, Any]:
    return dict(zip(("power", "weather", "availability", "present"), inputs, strict=True))


def add_fit_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("fit", help="train a forecaster on a farm history, and save it")
    _add_input_arguments(parser)
    _add_training_arguments(parser)
    add = parser.add_argument
    add("--target", action="append", metavar="FARM", help="a farm to forecast; repeatable. By default, every farm")
    add("--model", metavar="NAME", help=f"{MODEL_NAMES}. By default, default; with --present, blend")
    add("--out", required=True, type=Path, metavar="MODEL", help="the file to write")
    parser.set_defaults(run=run_fit)


def run_fit(arguments: argparse.Namespace) -> None:
    reading_options = get_reading_options(arguments)
    inputs = read_inputs(*_get_sources(arguments, [arguments.out]), **reading_options)
    print_result(inputs.describe_reading())
    model = fit(
        **_to_keywords(inputs),
        target=arguments.target,
        model=arguments.model,
        **_get_training_options(arguments),
        **reading_options,
    )
    model.save(arguments.out)
    print_result(f"Wrote {arguments.out}: {model}.", model.notes)


def add_forecast_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("forecast", help="forecast from the latest power or NWP run, with a saved model")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from `windlib fit`")
    _add_input_arguments(parser)
    _add_quantiles_argument(parser)
    add("--at", metavar="TIME", help="the issue time, or `now`; by default, it follows from the latest input")
    add("--total", action="store_true", help="add rows for the sum of the farms")
    add("--trajectories", type=int, default=0, metavar="N", help="add N columns, each with one joint trajectory")
    add("--strict", action="store_true", help="fail if input is stale or incomplete; without --at, as of now")
    add("--new-options", action="store_true", help="read the files without the reading options of the fit")
    add("--out", required=True, type=Path, metavar="forecast.csv", help="the file to write")
    parser.set_defaults(run=run_forecast)


def run_forecast(arguments: argparse.Namespace) -> None:
    validate_output_format(arguments.out)
    sources = _get_sources(arguments, [arguments.out], arguments.model)
    model = load(arguments.model)
    options = get_reading_options(arguments)
    settings = {name: getattr(arguments, name) for name in ("capacity", "at", "new_options")} | options
    inputs = model.read_inputs(sources, **settings)
    saved_options = {} if arguments.new_options else model.schema.reading_options
    if saved_flags := [
        f"`{name}={value!r}`"
        for name, value in saved_options.items()
        if name not in (*options, "columns", "convert_frames")
    ]:
        print_result(f"Read as for the fit, with {' '.join(saved_flags)}.")
    print_result(inputs.describe_reading())
    with warnings.catch_warnings(record=True, action="always", category=ForecastWarning) as caught:
        table = model.forecast(
            **_to_keywords(inputs),
            quantiles=arguments.quantiles,
            total=arguments.total,
            trajectories=arguments.trajectories,
            strict=arguments.strict,
            **settings,
        )
    write_table(table, arguments.out)
    period = f"issued at {table['issued'].iloc[0]}, for the times up to {table['time'].max()}"
    print_result(f"Wrote {arguments.out}: {len(table):,} rows, {period}.", [str(warning.message) for warning in caught])


def add_backtest_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("backtest", help="compare forecasters on a farm's past, and recommend one")
    _add_input_arguments(parser)
    _add_training_arguments(parser)
    add = parser.add_argument
    add_farms = parser.add_mutually_exclusive_group().add_argument
    add_farms("--target", action="append", default=[], metavar="FARM", help="a farm to forecast; repeatable")
    add_farms("--all", action="store_true", help="forecast every farm that has power before the test and in it")
    add("--total", action="store_true", help="also test the sum of the farms, as the farm `total`")
    add("--test-from", required=True, metavar="TIME", help="the first time or day forecast, such as 2024-03-01")
    add("--every", metavar="DURATION", help="the time between issues; by default, the horizon")
    add("--refit-every", metavar="DURATION", help="fit again at this interval, such as 14d; by default, never")
    add("--model", action="append", default=[], metavar="NAME", help=f"{MODEL_NAMES}; repeatable")
    _add_quantiles_argument(parser)
    _add_result_arguments(parser)
    parser.set_defaults(run=run_backtest)


def run_backtest(arguments: argparse.Namespace) -> None:
    sources = _get_sources(arguments, _list_result_paths(arguments.out))
    thresholds = Thresholds(arguments.tolerance, arguments.accuracy)
    inputs = read_inputs(*sources, **get_reading_options(arguments))
    print_result(inputs.describe_reading())

    history = inputs.history.frame
    result = compare(
        **_to_keywords(inputs),
        target=_select_target(arguments, list(history["farm"].unique()) if "farm" in history else []),
        test_from=arguments.test_from,
        every=arguments.every,
        refit_every=arguments.refit_every,
        models=arguments.model,
        quantiles=arguments.quantiles,
        thresholds=thresholds,
        total=arguments.total,
        **_get_training_options(arguments),
    )
    _write_result(result, inputs, arguments)


def add_evaluate_command(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("evaluate", help="score forecasts that were issued, as a backtest is scored")
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FORECASTS", help="files from `windlib forecast`, or from vendors")
    add("--observed", required=True, action="extend", nargs="+", type=Path, metavar="FILE", help="the farms' history")
    add("--target", action="append", metavar="FARM", help="a farm to score; repeatable. By default, every farm")
    add("--step", metavar="DURATION", help="the step at which to score; by default, that of the forecasts")
    _add_plan_argument(parser)
    _add_result_arguments(parser)
    add_reading_options(parser)
    add_input_options(parser, present="each of the FORECASTS")
    parser.set_defaults(run=run_evaluate)


def run_evaluate(arguments: argparse.Namespace) -> None:
    input_paths = [*arguments.files, *arguments.observed, *filter(None, [arguments.availability])]
    check_outputs(_list_result_paths(arguments.out), input_paths)
    thresholds = Thresholds(arguments.tolerance, arguments.accuracy)
    inputs = read_forecasts(
        arguments.files, arguments.observed, arguments.availability, **get_reading_options(arguments)
    )
    print_result(inputs.describe_reading())
    options = {name: getattr(arguments, name) for name in ("target", "capacity", "step")}
    result = evaluate(
        inputs.present, inputs.history, availability=inputs.availability, thresholds=thresholds, **options
    )
    _write_result(result, inputs, arguments)


def _list_result_paths(output_directory: Path) -> list[Path]:
    names = [*(f"{name}.csv" for name in RESULT_TABLES), REPORT]
    return [*(output_directory / name for name in names), *sorted(output_directory.glob(FARM_REPORT_PATTERN))]


def _write_result(result: BacktestResult, inputs: Inputs, arguments: argparse.Namespace) -> None:
    """Write the tables and the report of `backtest` or `evaluate`, and print the summary."""
    outputs = _list_result_paths(arguments.out)
    with stage_outputs(arguments.out) as directory:
        for name in RESULT_TABLES:
            write_table(getattr(result, name), directory / f"{name}.csv")
        if arguments.report:
            in_megawatts = inputs.history.units.get("power") == "MW"
            report_inputs = command_reports.ReportInputs(inputs.describe_reading().splitlines(), in_megawatts)
            command_reports.write_backtest_report(result, report_inputs, directory / REPORT)
        written = {path.name for path in directory.iterdir()}

    file_names = ", ".join(
        path.name for path in outputs if path.name in written and not path.match(FARM_REPORT_PATTERN)
    )
    stale_messages = rename_stale_outputs(path for path in outputs if path.name not in written)
    print_result(f"{result.format_summary()}\nWrote {file_names} in {arguments.out}.", result.notes + stale_messages)


def _select_target(arguments: argparse.Namespace, farms: list[str]) -> str | list[str] | None:
    """Return `target`. An empty list selects all farms, and gives the tables a farm column even for one farm."""
    if arguments.all or arguments.total or len(arguments.target) > 1:
        return arguments.target
    if not arguments.target and len(farms) > 1:
        raise InputError(f"Name the farm to forecast with `target`, or pass `all`. The farms are: {', '.join(farms)}.")
    return next(iter(arguments.target), None)
