"""The command line's arguments."""

import argparse
lazy from importlib.metadata import version

from recovery.cli import commands


class _VersionAction(argparse.Action):
    """Print the version, reading the package metadata only when the option is used."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"recovery {version('recovery')}")
        parser.exit()


def _parse_number(text: str) -> int | float:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="recovery", description="Simulation studies: does this estimator recover the truth?"
    )
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add_command(name: str, handler: object, summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary.capitalize()}."
        )
        subparser.set_defaults(command=handler)
        return subparser

    common_help = "use only the replications that are usable for every estimator"

    def add_study_command(
        name: str, handler: object, summary: str, default_directory: str
    ) -> argparse.ArgumentParser:
        subparser = add_command(name, handler, summary)
        subparser.add_argument("study", help="a YAML file, or the name of a packaged study")
        subparser.add_argument(
            "overrides", nargs="*", default=[], help="key=value, key=a,b or 'key=range(1,4)'"
        )
        subparser.add_argument(
            "--out", metavar="DIR", help=f"the output directory (default: {default_directory})"
        )
        subparser.add_argument(
            "--workers", type=int, metavar="N", help="processes (default: all cores)"
        )
        subparser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to run on")
        subparser.add_argument("--quiet", action="store_true", help="print no progress or details")
        return subparser

    run = add_study_command(
        "run", commands.run_study, "run a study, or resume it", "results/<study>"
    )
    run.add_argument("--shard", metavar="I/N", help="compute the Ith of N slices")
    run.add_argument("--retry", action="store_true", help="compute every failed fit again")
    run.add_argument(
        "--keep-going", action="store_true", help="continue even if every fit of an estimator fails"
    )
    run.add_argument(
        "--keep-stored",
        action="store_true",
        help="keep fits from other code or library versions, if a sample is reproduced",
    )

    merge = add_command(
        "merge", commands.merge_shards, "merge the shards of a study, and write its report"
    )
    merge.add_argument("folders", nargs="+", metavar="DIR", help="the shards' output directories")
    merge.add_argument(
        "--out", required=True, metavar="DIR", help="the output directory, which may be a shard's"
    )

    replay = add_command("replay", commands.replay_fit, "run one stored fit again, in this process")
    replay.add_argument("folder", metavar="DIR", help="the output directory of a run")
    replay.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="the cell's swept values"
    )
    replay.add_argument("--estimator", metavar="NAME")
    replay.add_argument("--replication", type=int, metavar="N", help="(default: the first failure)")
    replay.add_argument("--save-data", metavar="FILE", help="as .csv, .parquet or .pickle")
    replay.add_argument("--pdb", action="store_true", help="open the debugger on an error")

    assess = add_command(
        "assess", commands.assess_model, "test a model on data like yours, by a recovery study"
    )
    assess.add_argument("data", metavar="DATA", help="a data file")
    assess.add_argument("model", metavar="MODEL", help="an estimator's YAML file or name")
    assess.add_argument(
        "overrides",
        nargs="*",
        default=[],
        help="such as replications=500 or generator.parameters.x=0,0.5",
    )
    assess.add_argument(
        "--subjects", type=int, nargs="+", metavar="N", help="(default: the number in the data)"
    )
    assess.add_argument("--out", metavar="DIR", help="(default: results/<data>-<model>)")
    assess.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores)")

    check = add_study_command(
        "check", commands.check_study, "run a study and test its checks", "results/<study>/check"
    )
    check.add_argument("--junit", metavar="FILE", help="write JUnit XML")
    check.add_argument("--baseline", metavar="FILE", help="a recorded run to compare with")
    check.add_argument(
        "--update-baseline", action="store_true", help="record this run as the baseline"
    )

    size = add_study_command(
        "size",
        commands.find_sample_size,
        "find the sample size for a power or precision",
        "results/<study>/size",
    )
    size.add_argument(
        "--reach",
        type=float,
        required=True,
        metavar="VALUE",
        help="the measure's target, such as 0.8",
    )
    size.add_argument(
        "--between",
        type=_parse_number,
        nargs=2,
        required=True,
        metavar="N",
        help="the minimum and maximum; with a decimal point, any real value is searched",
    )
    size.add_argument("--measure", metavar="NAME", help="(default: rejection)")
    size.add_argument("--key", help="the setting to vary (default: generator.n)")
    for name in ("estimator", "parameter"):
        size.add_argument(f"--{name}", metavar="NAME", help="required if there are several")

    report = add_command(
        "report", commands.write_report, "write the report, figures and tables from stored results"
    )
    report.add_argument("folder", metavar="DIR", help="the output directory of a run")
    report.add_argument(
        "--config", metavar="FILE", help="YAML with figures, tables and names to use"
    )
    report.add_argument(
        "--run", type=int, default=-1, metavar="N", help="0 is the first (default: -1, the latest)"
    )
    report.add_argument("--common", action="store_true", help=common_help)

    fit = add_command(
        "fit", commands.fit_models, "fit one data file, and compare the models if there are several"
    )
    fit.add_argument("data", metavar="DATA", help="a data file, such as CSV")
    fit.add_argument("models", nargs="+", metavar="MODEL", help="an estimator's YAML file or name")

    summarise = add_command(
        "summarise", commands.summarise_estimates, "compute the measures for external estimates"
    )
    summarise.add_argument("data", metavar="FILE", help="a data file, such as CSV")
    for name, description in {
        "estimate": "estimates",
        "se": "standard errors",
        "method": "the method's name",
        "replication": "the replication, which pairs methods",
        "parameter": "the parameter's name",
        "lower": "lower limits (default: Wald)",
        "upper": "upper limits",
        "df": "degrees of freedom for Wald limits",
        "p-value": "p-values",
        "status": "statuses, such as ok or error",
    }.items():
        is_repeatable = name not in ("replication", "parameter")
        summarise.add_argument(
            f"--{name}",
            metavar="COL",
            action="append" if is_repeatable else "store",
            help=f"the column with {description}" + ("; repeatable" if is_repeatable else ""),
        )
    summarise.add_argument(
        "--truth",
        metavar="VALUE_OR_COL",
        action="append",
        help="the true value, its column, or NAME=VALUE once for each parameter",
    )
    summarise.add_argument(
        "--wide", choices=["method", "parameter"], help="what each of several --estimate columns is"
    )
    summarise.add_argument(
        "--replications", type=int, metavar="N", help="the planned number; absent fits are failures"
    )
    summarise.add_argument(
        "--by", metavar="COL,COL", action="append", help="the columns that define a cell"
    )
    summarise.add_argument(
        "--reference", metavar="NAME", help="the method to compare precision with"
    )
    summarise.add_argument(
        "--level", type=float, default=0.95, help="the confidence level (default: 0.95)"
    )
    summarise.add_argument("--null", type=float, help="the value to reject (default: 0)")
    summarise.add_argument("--alpha", type=float, help="the tests' level (default: 1 - level)")
    summarise.add_argument(
        "--no-boundary",
        dest="boundary",
        action="store_false",
        help="count boundary fits as failures",
    )
    summarise.add_argument(
        "--require-se", action="store_true", help="use only estimates with a standard error"
    )
    summarise.add_argument(
        "--mcse", choices=["influence", "normal"], help="the MCSE formulas (default: influence)"
    )
    summarise.add_argument("--common", action="store_true", help=common_help)
    summarise.add_argument("--out", metavar="FILE", help="write every measure to this CSV file")
    summarise.add_argument(
        "--report", metavar="DIR", help="store the estimates and a report in this directory"
    )

    add_command("list", commands.list_studies, "describe the packaged studies")
    new = add_command("new", commands.create_study, "write a working study to edit")
    new.add_argument("folder", nargs="?", default="my_study", help="(default: my_study)")
    return parser
