"""Running and displaying a study in a real Jupyter kernel."""

import pytest

pytest.importorskip("ipykernel")
manager = pytest.importorskip("jupyter_client.manager")

STUDY = """
import recovery
study = {
    "name": "<b>",
    "generator": lambda rng: recovery.Sample(rng.normal(size=4), truth={"mu": 0}),
    "estimators": {"always": lambda data: recovery.Estimates({"mu": data[0]}, p_values={"mu": 0})},
    "replications": 10,
}
results = recovery.run(study, out="out", workers=1, shard="1/1")
results
"""


def test_a_kernel_shows_progress_results_tables_figures_and_fits(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel, client = manager.start_new_kernel(cwd=tmp_path, startup_timeout=120)

    def execute(code):
        """Return the MIME bundles that `code` displays."""
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [x["content"]["data"] for x in messages if "data" in x["content"]]

    try:
        *bars, results = execute(STUDY)
        [table] = execute("recovery.tables.table(results, 'bias')")
        [figure] = execute("recovery.figures.p_values(results)")
        [fit] = execute("recovery.fit([2.5], study['estimators']['always'])")
        [replayed] = execute("recovery.replay('out').data[0] == results.estimates.estimate[0]")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert any('<progress value="0" max="10">' in bar.get("text/html", "") for bar in bars)
    assert "has an inflated type I error for mu" in results["text/html"]
    assert "&lt;b&gt;" in results["text/html"]
    assert "<th>Bias</th>" in table["text/html"]
    assert figure["image/png"].startswith("iVBOR")
    assert "True" in replayed["text/plain"]
    assert "2.5" in fit["text/html"]
