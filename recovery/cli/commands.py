"""The command handlers. Each takes the parsed options and returns an exit code.

Imports are lazy, so that `--help` loads no numerical library.
"""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
lazy import pdb

import recovery
from recovery.contracts import RecoveryError
lazy from recovery.api.find_size import find_size
lazy from recovery.api.replay import open_replay
lazy from recovery.cli.catalogue import describe_packaged_studies, write_starter
lazy from recovery.execution.targets import format_traceback
lazy from recovery.reports.fit_text import format_comparison, format_fit
lazy from recovery.reports.outputs import get_output_paths
lazy from recovery.reports.terminal import format_size_curve, format_study, format_summary
lazy from recovery.results.external_layout import VALUE_ARGUMENTS
lazy from recovery.scoring.adapters.conversion import to_estimates

if TYPE_CHECKING:
    from recovery.results.results import Results

EXIT_FAILURE = 1


def run_study(options: argparse.Namespace) -> int:
    results = recovery.run(**_to_keyword_arguments(options))
    if options.shard:
        if not options.quiet:
            print("When every shard has finished, combine them with `recovery merge`.")
        return 0
    if not options.quiet:
        _print_results(results)
        print(f"For figures and tables: recovery report {shlex.quote(str(results.folder))}")
    if failed_estimators := results.list_failed_estimators():
        print(f"error: every fit of {', '.join(failed_estimators)} failed.", file=sys.stderr)
        return EXIT_FAILURE
    return 0


def merge_shards(options: argparse.Namespace) -> int:
    return _print_results(recovery.merge(options.folders, options.out))


def assess_model(options: argparse.Namespace) -> int:
    return _print_results(recovery.assess(**_to_keyword_arguments(options)))


def _print_results(results: Results) -> int:
    """Print the summary of `results` and its output paths, and return the exit code."""
    print(format_study(results, common=False))
    print("\nWrote {} and {}".format(*get_output_paths(results, common=False)))
    return 0 if results.complete else EXIT_FAILURE


def replay_fit(options: argparse.Namespace) -> int:
    with open_replay(
        options.folder, options.overrides, options.estimator, options.replication
    ) as session:
        if options.save_data:
            session.save_data(Path(options.save_data))
        try:
            result = session.fit()
        except Exception as error:
            print(format_traceback(error), file=sys.stderr)
            if options.pdb:
                pdb.post_mortem(error.__traceback__)
            return EXIT_FAILURE
        print(format_fit(result))
    return 0


def write_report(options: argparse.Namespace) -> int:
    results = recovery.report(**_to_keyword_arguments(options))
    print(format_study(results, options.common))
    directories = [
        f"{path}{os.sep}"
        for name in ("figures", "tables")
        if (path := results.folder / name).is_dir()
    ]
    print(
        "\nWrote", ", ".join([*map(str, get_output_paths(results, options.common)), *directories])
    )
    return 0


def check_study(options: argparse.Namespace) -> int:
    outcome = recovery.check(**_to_keyword_arguments(options))
    if not (options.quiet and outcome.passed):
        print(outcome.text(only_faults=options.quiet))
    return 0 if outcome.passed else EXIT_FAILURE


def find_sample_size(options: argparse.Namespace) -> int:
    size = find_size(**_to_keyword_arguments(options))
    print(size if options.quiet else f"{format_size_curve(size.curve)}\n\n{size}")
    return 0


def _to_keyword_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Return the `options` that are set, as keyword arguments of the command's function."""
    return {
        key: value for key, value in vars(options).items() if value is not None and key != "command"
    }


def fit_models(options: argparse.Namespace) -> int:
    fits = [recovery.fit(options.data, model) for model in options.models]
    names = [Path(model).stem for model in options.models]
    for name, result in zip(names, fits, strict=True):
        print(f"== {name}\n{format_fit(result)}\n" if len(fits) > 1 else format_fit(result))
    if len(fits) > 1:
        try:
            comparison = fits[0].compare(*fits[1:], names=names)
        except AttributeError as error:  # The fits do not share an interface for comparison.
            raise RecoveryError(
                f"Cannot compare {', '.join(names)}: the fits must all be of MixedModel, or all "
                "of LatentClassModel. Fit the others separately."
            ) from error
        print(f"== Comparison\n{format_comparison(comparison)}")
    converged = all(to_estimates(result, 0.95).status != "not_converged" for result in fits)
    return 0 if converged else EXIT_FAILURE


def summarise_estimates(options: argparse.Namespace) -> int:
    options.by = ",".join(options.by or ()) or None
    options.truth = options.truth and _parse_truth(options.truth)
    for name in VALUE_ARGUMENTS:
        if len(columns := getattr(options, name) or []) == 1:
            setattr(options, name, columns[0])
    print(format_summary(recovery.summarise(**_to_keyword_arguments(options)), options.level))
    output_paths = " and ".join(filter(None, (options.out, options.report)))
    print(
        f"\nWrote {output_paths}" if output_paths else "\nFor more, add --out FILE or --report DIR."
    )
    return 0


def _parse_truth(texts: list[str]) -> str | dict[str, Any]:
    """Return the one number or column in `texts`, or their NAME=VALUE pairs as a mapping."""
    pairs = [re.fullmatch(r"(.+)=\s*([-+]?[\d.]+(?:e[-+]?\d+)?|)", x, re.I) for x in texts]
    if all(pairs):
        return {pair[1]: pair[2] or None for pair in pairs if pair}
    if len(texts) > 1:
        raise RecoveryError(f"Each of several --truth options must be NAME=VALUE, not {texts}.")
    return texts[0]


def list_studies(_: argparse.Namespace) -> int:
    print(describe_packaged_studies())
    return 0


def create_study(options: argparse.Namespace) -> int:
    study_path, module_path = write_starter(Path(options.folder))
    print(f"Wrote {study_path} and {module_path}. Run it with:")
    print(f"  recovery run {shlex.quote(str(study_path))}")
    return 0
