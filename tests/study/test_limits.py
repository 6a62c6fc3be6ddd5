"""Configs above a limit are refused at every entry point, and those below it load."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

import recovery
from recovery import StudyError
from recovery.cli import main
from recovery.scoring.derived import parse_derived
from recovery.study import expansion
from recovery.study.loading import load_study
from support import STUDY


def format_levels(first, template, level_count):
    """Return YAML for the keys a0, a1, ..., in which PREVIOUS stands for the preceding key."""
    lines = [f"a0: &a0 {first}"]
    for level in range(1, level_count + 1):
        lines.append(f"a{level}: &a{level} {template.replace('PREVIOUS', f'a{level - 1}')}")
    return "\n".join(lines) + "\n"


NESTED_ALIASES = format_levels("[1]", "[*PREVIOUS, *PREVIOUS, *PREVIOUS]", 20)


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(expansion, "EVALUATION_ALLOWANCE", 50)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NESTED_ALIASES, r"aliases in .* expand to at least [\d,]+ keys and values.*limit is"),
        (format_levels("{x: 1}", "{<<: [*PREVIOUS, *PREVIOUS]}", 40), "aliases in"),
        (format_levels("x" * 20_000, "[*PREVIOUS, *PREVIOUS]", 10), "characters, and the limit"),
        (format_levels("[1]", "[*PREVIOUS]", 40), "limit of 32 levels"),
        ("a: &a [*a]", r"line 7, has the alias \*a inside its own anchor"),
        ("a: &a {<<: *a}", "inside its own anchor"),
        ("a: " + "[" * 500 + "]" * 500, "line 7, is nested deeper than the limit of 32"),
        ("a: " + "${" * 500 + "b" + "}" * 500, "nested 500 deep, and the limit is 32"),
        ("seed: " + "9" * 400, "limit is 300 digits"),
        ("seed: " + "9" * 5000, "not valid YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_oversized_yaml_is_refused(project, text, message):
    project.append("study.yaml", text)
    with pytest.raises(StudyError, match=message):
        load_study("study.yaml")


@pytest.mark.parametrize(
    ("first", "template", "level_count", "message"),
    [
        ("x", "'${PREVIOUS}${PREVIOUS}'", 25, "evaluation number"),
        ("[1]", "['${PREVIOUS}', '${PREVIOUS}']", 25, "evaluation number"),
        ("x", "'${oc.select:PREVIOUS}${oc.select:PREVIOUS}'", 25, "evaluation number"),
        ("x" * 50_000, "'" + "${PREVIOUS}" * 100 + "'", 2, "characters, and the limit"),
        ("['${a1}']", "['${PREVIOUS}']", 1, "limit"),
    ],
    ids=["strings", "containers", "resolvers", "long string", "cycle"],
)
def test_nested_interpolations_are_refused(
    project, small_allowance, first, template, level_count, message
):
    project.append("study.yaml", format_levels(first, template, level_count))
    with pytest.raises(StudyError, match=message):
        load_study("study.yaml", {"description": f"${{a{level_count}}}"})


def test_long_chain_of_interpolations_is_refused(project):
    project.append("study.yaml", "name: ${a40}\n" + format_levels("x", "${PREVIOUS}", 40))
    with pytest.raises(StudyError, match="limit of 32 levels"):
        load_study("study.yaml")


def test_ordinary_references_are_expanded(project):
    cells = [f"- &c{n} {{<<: *c{n - 1}, seed: {n}}}" for n in range(1, 50)]
    project.append("study.yaml", "\n".join(["cells:", "- &c0 {generator.sd: 2.0}", *cells]))
    project.append("study.yaml", "\nsizes: [5, 6]\nsweep: {generator.n: '${sizes}'}\n")
    for overrides, name in (({}, "study"), ({"name": "n${sizes[1]}"}, "n6")):
        study = load_study("study.yaml", overrides)
        assert (study.name, len(study.cells), study.cells[-1].seed) == (name, 100, 49)
        assert study.cells[-1].generator.settings == {"n": 6, "sd": 2.0}


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "aliases.yaml"],
        ["run", "includes.yaml"],
        ["run", "study.yaml", "estimators.mean=aliases"],
        ["fit", "data.csv", "aliases.yaml"],
        ["assess", "data.csv", "aliases"],
    ],
)
def test_commands_refuse_nested_aliases(project, capsys, arguments):
    project.write("data.csv", "x,y\n1,2\n3,4\n")
    project.write("aliases.yaml", NESTED_ALIASES)
    project.write("estimator/aliases.yaml", NESTED_ALIASES)
    project.write("includes.yaml", "defaults: [aliases]")
    assert main(arguments) == 2
    assert "Nest or repeat fewer" in capsys.readouterr().err


def test_recursive_defaults_are_refused(project):
    project.append("study.yaml", "defaults: [other]")
    project.write("other.yaml", "defaults: [study]")
    with pytest.raises(StudyError, match=r"other -> study -> other.*limit of 32 levels"):
        load_study("study.yaml")


def test_exponential_defaults_are_refused(project):
    project.append("study.yaml", "defaults: [d0]")
    for level in range(20):
        project.write(f"d{level}.yaml", f"defaults: [d{level + 1}@a, d{level + 1}@b]")
    project.write("d20.yaml", "x: 1")
    with pytest.raises(StudyError, match=r"config number 1,001 .* limit is 1,000"):
        load_study("study.yaml")


def test_interpolations_resolved_by_a_merge_are_limited(project, small_allowance):
    project.write("base.yaml", format_levels("x", "'${PREVIOUS}${PREVIOUS}'", 25))
    project.append("study.yaml", "defaults: [base]\na25: {x: 1}")
    with pytest.raises(StudyError, match="evaluation number"):
        load_study("study.yaml")


def test_oversized_python_values_are_refused(project):
    recursive, deep, shared = {}, [], [1]
    recursive["self"] = recursive
    for _ in range(5000):
        deep = [deep]
    for _ in range(30):
        shared = [shared, shared]
    deep_config = node = OmegaConf.create()
    for _ in range(40):
        node.child = {}
        node = node.child
    for value in (recursive, deep, deep_config):
        with pytest.raises(StudyError, match="limit of 32 levels"):
            recovery.run({"generator": value})
    for value in (shared, range(10**30), np.broadcast_to(0, 10**10)):
        with pytest.raises(StudyError, match="limit is 5,000,000"):
            load_study("study.yaml", {"generator.n": value})


def test_part_of_a_dict_config_is_limited(small_allowance):
    text = format_levels("x", "'${PREVIOUS}${PREVIOUS}'", 25) + "study: {name: '${a25}'}"
    with pytest.raises(StudyError, match="evaluation number"):
        load_study(OmegaConf.create(text).study)
    # The limit is removed when the call returns.
    assert OmegaConf.create(text).a9 == "x" * 512


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("generator.n=" + "[" * 500 + "]" * 500, "limit of 32 levels"),
        ("+generator" + ".a" * 500 + "=1", "limit of 32 levels"),
        (f"generator.n=range(1,{'9' * 400})", "limit is 300 digits"),
        ("replications=1e8", "200,000,000 fits .* limit is 50,000,000"),
    ],
    ids=lambda text: text[:20],
)
def test_oversized_override_is_refused(project, override, message):
    with pytest.raises(StudyError, match=message):
        load_study("study.yaml", [override])


def test_fits_are_counted_over_cells_and_estimators(project):
    sweep = "generator.n=range(0,25)"
    assert len(load_study("study.yaml", [sweep, "replications=1e6"]).cells) == 25
    with pytest.raises(StudyError, match="50,000,050 fits"):
        load_study("study.yaml", [sweep, "replications=1000001"])
    with pytest.raises(StudyError, match="limit is 50,000,000"):
        load_study("study.yaml", [sweep, "count=1e7", "replications=${count}"])


def test_one_large_listed_cell_is_counted_once(project):
    project.append("study.yaml", "cells: [{replications: 2e7}, {generator.n: 5}]")
    assert [cell.replications for cell in load_study("study.yaml").cells] == [20_000_000, 20]


def test_cap_for_target_mcse_is_not_a_fit_count(project):
    study = load_study("study.yaml", {"replications": 10**8, "target_mcse": {"bias": 0.1}})
    assert study.cells[0].replications == 10**8


def test_large_setting_in_many_cells_is_refused(project):
    project.write("study.yaml", STUDY + "sweep: {seed: 'range(0,10000)'}")
    with pytest.raises(StudyError, match="settings of the 10,000 cells"):
        load_study("study.yaml", {"generator.n": range(20_000)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a * 9^9^9", r"overflows. The limit is 1.8e\+308"),
        ("a * " + "9" * 400, "overflows"),
        ("(" * 5000 + "a" + ")" * 5000, "5,000 deep, and the limit is 100"),
        ("a" + "+a" * 1001, "1,001 operations. The limit is 1,000"),
        ("-" * 20_000 + "a", "limit is 1,000"),
        ("a" * 50_001, "50,001 characters, and the limit is 50,000"),
    ],
    ids=lambda text: text[:20],
)
def test_oversized_derived_expression_is_refused(text, message):
    with pytest.raises(StudyError, match=message):
        parse_derived({"ratio": text})


def test_default_directory_stays_inside_results(project):
    study = load_study("study.yaml")
    for name in ("my study", "étude 研究", "bias/variance", "1:1 allocation", "a..b", "x" * 255):
        assert replace(study, name=name).get_default_directory() == Path("results", name)
    assert replace(study, name="a/../b").get_default_directory() == Path("results/b")
    escaping = [
        "..",
        ".",
        "../x",
        "a/../../x",
        "a\\..\\..\\x",
        "/x",
        "\\\\host\\x",
        "C:\\x",
        "c:/x",
    ]
    for name in (*escaping, "a\0b", "é" * 128, "a/" * 500):
        with pytest.raises(StudyError, match=r"inside results/\. Set another name"):
            replace(study, name=name).get_default_directory()
    assert load_study("study.yaml", {"name": "../title"}).name == "../title"


def test_no_command_writes_outside_results(project):
    project.append("study.yaml", "name: ../outside\nchecks: [{measure: bias, between: [-1, 1]}]")
    for command in (["run"], ["check"], ["size", "--reach", "0.8", "--between", "5", "9"]):
        assert main([*command, "study.yaml"]) == 2
    assert not Path("outside").exists()
