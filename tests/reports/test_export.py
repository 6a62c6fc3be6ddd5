"""The `figures` and `tables` entries of a study."""

from types import SimpleNamespace

import pytest

import recovery
from recovery.cli import main
from recovery.reports.removed_cells import RemovedByOverrideError, adapt_arguments


def test_one_command_rebuilds_the_same_files_from_the_store(project):
    project.append(
        "study.yaml",
        """
        names: {mu: {math: '$\\mu$'}}
        figures: {first: {kind: lollipop, width: one}}
        tables: {main: {measure: bias}}
        """,
    )
    directory = project.compute(quiet=True).folder
    (project.directory / "mine.py").unlink()
    versions = []
    for _ in range(2):
        assert main(["report", str(directory)]) == 0
        versions.append({path.name: path.read_bytes() for path in directory.glob("[ft]*/*")})
    assert versions[0] == versions[1]
    assert len(versions[0]) == 6
    assert b"/FontFile2" in versions[0]["first.pdf"]
    assert rb"$\mu$" in versions[0]["main.tex"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("figures: {a: {kind: lolipop}}", "'lolipop'.*lollipop"),
        ("figures: {curve: {measures: bias}}", "measure"),
        ("figures: {curve: {formats: [gif]}}", "pdf, svg, png, not .*'gif'"),
        ("figures: [curve]", "figures must be a mapping .*, not .*'curve'"),
        ("tables: {../a: {}}", "'../a' is not a valid file name"),
        ("tables: {a: bias}", "must be a mapping.*not 'bias'"),
        ("names: {mu: {math: '$\\nosuch$'}}", "nosuch.* cannot be parsed"),
    ],
)
def test_an_invalid_entry_is_rejected_before_the_run(project, entry, message):
    project.append("study.yaml", entry)
    with pytest.raises(recovery.StudyError, match=message):
        project.run()
    assert not (project.directory / "results").exists()


@pytest.mark.parametrize(
    ("overrides", "arguments", "expected"),
    [
        (["n=10,20"], {"where": {"n": [10, 30]}}, {"where": {"n": [10]}}),
        (["k=2"], {"where": {"k": 2}, "order": ["k", "n"]}, {"where": {}, "order": ["n"]}),
        ([], {"where": {"n": 30}}, {"where": {"n": [30]}}),
        (["n=10,20"], {"where": {"n": 30}}, "the cells with n = 30"),
        (["k=2"], {"where": {"k": 1}}, "the cells with k = 1"),
        (["k=2"], {"x": "k"}, "the sweep of k"),
        (["~estimators.b"], {"estimator": "b"}, "the estimator b"),
    ],
)
def test_an_entry_loses_only_what_an_override_removed(overrides, arguments, expected):
    manifest = {"overrides": overrides, "swept": ["n"], "config": {"k": 2}}
    results = SimpleNamespace(
        manifest=manifest, cell_labels=[{"n": 10}, {"n": 20}], estimators=["a"]
    )
    if isinstance(expected, dict):
        assert adapt_arguments(arguments, results) == expected
    else:
        with pytest.raises(RemovedByOverrideError, match=expected):
            adapt_arguments(arguments, results)


def test_a_misspelt_highlight_is_refused_before_any_fit_is_stored(project):
    with pytest.raises(recovery.StudyError, match=r"highlight names 'muu'.*Did you mean 'mu'"):
        project.run("highlight=[muu]")
    assert not (project.directory / "results").exists()
