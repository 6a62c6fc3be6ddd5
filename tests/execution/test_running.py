"""Streams, failures and resuming, through real worker processes."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import recovery
from recovery.execution.provenance.fingerprint import Fingerprint
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.streams import create_rng, preserve_global_states, seed_global_states
from recovery.execution.targets import resolve_target
from support import get_measure_row


def select_estimates(results, **where):
    rows = results.estimates
    for column, value in where.items():
        rows = rows[rows[column] == value]
    return rows["estimate"].tolist()


def test_other_cells_estimators_and_workers_change_no_estimate(project):
    project.append(
        "mine.py",
        """
        def add_noise(data, rng):
            import numpy
            return {"mu": data.mean() + rng.normal() + numpy.random.normal()}
        """,
    )
    project.edit("study.yaml", "mine.first", "mine.add_noise")
    single_cell = project.compute("~estimators.mean", out="single_cell")
    multi_cell = project.compute("generator.n=5,10", "generator.sd=1", "replications=30", workers=2)
    shared_cell = select_estimates(multi_cell, **{"estimator": "first", "generator.n": 10})
    assert shared_cell[:20] == select_estimates(single_cell)
    assert len(set(select_estimates(multi_cell))) == 120
    assert not set(select_estimates(project.compute("seed=2"))) & set(select_estimates(multi_cell))


def test_the_manifest_is_sufficient_to_redraw_a_data_set(project):
    results = project.compute("seed=7")
    stream = results.manifest["cells"][0]["generator"]["stream"]
    data = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(*stream, 3))).normal(size=10)
    assert select_estimates(results, replication=3) == [data.mean(), data[0]]
    assert results.manifest["versions"]["numpy"] == np.__version__


def test_only_new_work_is_computed(project, capsys):
    first = project.compute("~estimators.first").read()
    project.compute("generator.n=10,11", "replications=25")
    assert "(20 stored, 80 to compute)" in capsys.readouterr().err
    rerun = project.compute("~estimators.first")
    assert "(20 stored, 0 to compute)" in capsys.readouterr().err
    pd.testing.assert_frame_equal(rerun.fits, first.fits)


def test_an_edit_recomputes_one_estimator_and_keeps_the_old_rows(project, capsys):
    before = project.compute().read()
    project.edit("mine.py", "data[0]", "data[1]")
    after = project.compute()
    stderr = capsys.readouterr().err
    assert "(20 stored, 20 to compute)" in stderr
    assert "Recomputing first: mine.first changed" in stderr
    assert select_estimates(after, estimator="first") != select_estimates(before, estimator="first")
    assert select_estimates(recovery.load("results/study", run=0)) == select_estimates(before)

    project.edit("mine.py", "data[1]", "data[ 0 ]  # The original.\n        ")
    assert select_estimates(project.compute()) == select_estimates(before)
    assert "0 to compute" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("mine.py", "SHIFT = 1", "SHIFT = 2"), ("helper.py", "+ 1", "+ 2"), ("shift.txt", "1", "2")],
)
def test_an_edit_to_what_an_estimator_uses_is_detected(project, file, old, new):
    project.write("helper.py", "def add_offset(x):\n    return x + 1\n")
    project.write("shift.txt", "1")
    project.append(
        "mine.py",
        """
        import helper
        SHIFT = 1

        def first(data):
            with open("shift.txt") as file:
                return {"mu": helper.add_offset(SHIFT + float(file.read()))}
        """,
    )
    project.edit("study.yaml", "mine.first", "mine.first, _files_: [shift.txt]")
    assert set(select_estimates(project.compute(), estimator="first")) == {3}
    project.edit(file, old, new)
    assert set(select_estimates(project.compute(), estimator="first")) == {4}


LAZY_IMPORTS = {
    "module": ("lazy import tools.helper", "tools.helper.add_offset"),
    "name": ("lazy from tools.helper import add_offset", "add_offset"),
    "two parts": (
        "lazy import tools.helper\nlazy import tools.other",
        "tools.helper.add_offset",
    ),
    "loaded package": ("lazy import tools.helper\nimport tools", "tools.helper.add_offset"),
    "re-export": ("import tools.other", "tools.other.add_offset"),
}


@pytest.mark.parametrize("case", LAZY_IMPORTS)
def test_an_edit_behind_a_lazy_import_is_detected(project, case):
    imports, function = LAZY_IMPORTS[case]
    project.write("tools/__init__.py", "")
    project.write("tools/helper.py", "def add_offset(x):\n    return x + 1\n")
    project.write("tools/other.py", "lazy from tools.helper import add_offset")
    project.append("mine.py", f"{imports}\nlazy import absent\n")
    project.append("mine.py", f"def first(data: Undefined): return {{'mu': {function}(2)}}")
    assert set(select_estimates(project.compute(), estimator="first")) == {3}
    project.edit("tools/helper.py", "+ 1", "+ 2")
    assert set(select_estimates(project.compute(), estimator="first")) == {4}


def test_a_lazy_import_changes_no_stream(project):
    project.write("design.py", "import numpy as np\nnp.random.seed(1)\nX = np.random.normal()")
    project.append(
        "mine.py",
        """
        import numpy as np
        lazy from design import X

        def first(data):
            return {"mu": 0 * X + np.random.normal()}
        """,
    )
    lazy_estimates = select_estimates(project.compute("replications=2"), estimator="first")
    project.edit("mine.py", "lazy from", "from")
    eager = project.compute("replications=2", out="eager")
    assert select_estimates(eager, estimator="first") == lazy_estimates


CONTAINERS = {
    "iterator": "import itertools\nVALUE = itertools.repeat(1)",
    "view": "VALUE = {'a': 1}.values()",
    "masked array": "import numpy as np\nVALUE = np.ma.masked_equal([1, 2], 1)",
    "annotation": "def VALUE(x: list[1]): return VALUE.__annotations__",
    "tuple with a sentinel": "VALUE = sentinel('VALUE'), 1",
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_an_edit_inside_any_kind_of_value_is_detected(project, kind):
    def compute_fingerprint(code):
        project.write("container.py", f"{code}\ndef first(data): return VALUE")
        with UserCode([project.directory]) as user_code:
            return Fingerprint("first", resolve_target("container.first"), user_code).parts

    before = compute_fingerprint(CONTAINERS[kind])
    edited = "2".join(CONTAINERS[kind].rsplit("1", 1))
    assert compute_fingerprint(CONTAINERS[kind]) == before != compute_fingerprint(edited)
    if kind not in ("iterator", "annotation"):
        assert compute_fingerprint(f"# A comment.\n{CONTAINERS[kind]}") == before


def test_a_report_is_kept_until_the_package_changes(project, monkeypatch):
    def run_and_get_mtime():
        project.run("replications=2")
        return (project.directory / "results/study/report.html").stat().st_mtime_ns

    first = run_and_get_mtime()
    assert run_and_get_mtime() == first
    monkeypatch.setattr("recovery.reports.outputs.compute_harness_digest", lambda: "another")
    assert run_and_get_mtime() != first


REFERENCES = {
    "partial": "first = functools.update_wrapper(functools.partial(add, by=SHIFT), add)",
    "decorator": "first = Shifted(add, SHIFT)",
    "query": "def first(data): return {'mu': pd.eval('SHIFT + 0')}",
    "formula": "TEXT = 'y ~ I(x**SHIFT)'\ndef first(data): return helper.use(TEXT)",
    "setting": "def shift(x): return x + SHIFT\ndef first(data, formula): return formula",
    "module": "def first(data, formula): return getattr(sys.modules[__name__], formula)",
}


@pytest.mark.parametrize("case", REFERENCES)
def test_a_constant_is_fingerprinted_however_it_is_referenced(project, case):
    project.append(
        "mine.py",
        """
        import functools, sys
        import pandas as pd
        SHIFT = 1

        def add(data, by=0):
            return {"mu": by}

        class Shifted:
            def __init__(self, function, by):
                functools.update_wrapper(self, function)
                self.by = by

            def __call__(self, data):
                return self.__wrapped__(data, self.by)
        """,
    )
    project.append("mine.py", REFERENCES[case])
    if "formula)" in REFERENCES[case]:
        project.edit("study.yaml", "mine.first", "mine.first, formula: y ~ shift(x)")

    def compute_job_ids():
        [cell] = project.compute("replications=1").manifest["cells"]
        return [entry["job"] for entry in cell["estimators"].values()]

    mean, first = compute_job_ids()
    project.edit("mine.py", "SHIFT = 1", "SHIFT = 2")
    assert [job in (mean, first) for job in compute_job_ids()] == [True, False]


def test_failures_are_results_and_affect_no_other_estimator(project):
    expected = select_estimates(project.compute("~estimators.first", out="clean"))
    project.append(
        "mine.py",
        """
        def failing(data):
            import warnings
            first_value, data[:] = data[0], 0
            if first_value > 0:
                raise ValueError("too high")
            warnings.warn("low")
            return recovery.Estimates({"mu": first_value, "extra": 1.0})
        """,
    )
    project.edit("study.yaml", "estimators:", "estimators:\n  failing: {_target_: mine.failing}")
    results = project.compute()
    error_count = sum(
        first_value > 0 for first_value in select_estimates(results, estimator="first")
    )
    fits = results.fits.query("estimator == 'failing'")
    assert select_estimates(results, estimator="mean") == expected
    assert fits["status"].value_counts().to_dict() == {
        "error": error_count,
        "no_se": 20 - error_count,
    }
    assert (
        fits["message"].str.startswith("ValueError: too high (mine.py, line").sum() == error_count
    )
    assert (fits["warnings"] == "UserWarning: low").sum() == 20 - error_count

    summary, where = results.summary(), {"estimator": "failing", "parameter": "mu"}
    assert get_measure_row(summary, "failure_rate", **where)["value"] == error_count / 20
    assert get_measure_row(summary, "bias", **where)["n_used"] == 20 - error_count
    assert get_measure_row(summary, "coverage", **where)["n_used"] == 0
    assert (
        get_measure_row(results.summary(common=True), "bias", estimator="mean")["n_used"]
        == 20 - error_count
    )
    assert results.unmatched().to_numpy().tolist() == [["failing", "extra", "no truth"]]


def test_a_failing_generator_stops_the_run_with_its_traceback(project):
    with pytest.raises(recovery.StudyError, match=r"(?s)replication 1.*mine\.py.*scale < 0"):
        project.run("generator.sd=-1")


def test_a_user_generators_module_does_not_collide_with_the_package(project):
    project.write("generators.py", (project.directory / "mine.py").read_text())
    assert project.compute("generator._target_=generators.draw").complete


def test_reading_results_needs_none_of_the_study_s_code(project):
    results = project.compute()
    (project.directory / "mine.py").unlink()
    pd.testing.assert_frame_equal(recovery.load("results/study").summary(), results.summary())
    external = recovery.summarise(results.estimates, reference="mean")
    keys = ["estimator", "measure"]
    pd.testing.assert_series_equal(
        external.set_index(keys)["value"].sort_index(),
        results.summary().set_index(keys)["value"].sort_index(),
    )


@pytest.mark.parametrize("seed", [0, 1, 2**32, 2**128 - 1])
def test_a_stream_is_numpys_child_of_the_seed(seed):
    actual = create_rng(seed, (5, 0, 7, 2**32 - 1), 9).bit_generator.seed_seq
    expected = np.random.SeedSequence(seed, spawn_key=(5, 0, 7, 2**32 - 1, 9))
    for sequence, reference in ((actual, expected), (*actual.spawn(1), *expected.spawn(1))):
        assert sequence.generate_state(8).tolist() == reference.generate_state(8).tolist()


def test_global_draws_are_independent_across_replications_streams_and_seeds():
    def draw_first_values(*seed_arguments):
        seed_global_states(*seed_arguments)
        return np.random.random(), random.random()  # noqa: NPY002

    count, streams = 5000, [(1, (0, 0, 0, 0)), (1, (0, 0, 0, 1)), (2, (0, 0, 0, 0))]
    with preserve_global_states():
        draws = np.hstack(
            [[draw_first_values(*stream, r) for r in range(count)] for stream in streams]
        )
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-4
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T)
    assert np.abs(np.triu(correlations, 1)).max() < 4.5 / count**0.5
