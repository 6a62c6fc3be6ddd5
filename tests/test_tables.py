"""Tables for a paper."""

from recovery import tables
from support import get_measure_row


def test_tables_round_to_the_mcse_and_escape_names(store_estimates, tmp_path):
    results = store_estimates(parameters=["<b>", "a_b%", "$x", "=1+1", "$y$"])
    table = tables.table(results, "bias", across="estimator")
    bias = get_measure_row(results.summary(), "bias", estimator="A", parameter="<b>")
    row = table.frame().set_index("Parameter").loc["<b>"]
    assert row["A"] == f"{bias['value']:.2f} ({bias['mcse']:.2f})"
    assert 0.02 < bias["mcse"] < 0.09
    for text in (r"\textless{}b\textgreater{}", r"a\_b\%", r"\$x", r"\$y\$"):
        assert text in table.latex()
    assert r"\<b\>" in table.markdown()
    table.save(tmp_path / "table.csv")
    assert "'=1+1" in (tmp_path / "table.csv").read_text()
    page = (results.folder / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


def test_measures_in_rows_transposes_the_entries(posterior_results):
    options = {"measure": ["bias", "rmse"], "parameter": "slope"}
    by_column = tables.table(posterior_results, **options).frame().set_index("Estimator")
    table = tables.table(posterior_results, across="estimator", measures_in="rows", **options)
    by_row = table.frame().set_index("Measure")[posterior_results.estimators]
    assert by_row.to_dict() == by_column[["Bias", "RMSE"]].T.to_dict()
