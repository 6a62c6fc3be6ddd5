"""Loading YAML and overrides as validated cells, without running them."""

import pytest
from omegaconf import OmegaConf

from recovery import RecoveryError
from recovery.execution.plan import Plan
from recovery.study.loading import load_study


def load_validated_study(*overrides, study="study.yaml"):
    return Plan(load_study(study, overrides)).study


def list_labels(*overrides):
    return [tuple(cell.labels.values()) for cell in load_validated_study(*overrides).cells]


def test_sweeps_cross_and_overrides_replace_them(project):
    project.append("study.yaml", "sweep: {generator.n: [5, 6]}")
    assert list_labels("generator.sd=1,2") == [(5, 1), (5, 2), (6, 1), (6, 2)]
    assert list_labels("generator.n=range(7,10)") == [(7,), (8,), (9,)]
    assert [
        cell.generator.settings["n"] for cell in load_validated_study("generator.n=99").cells
    ] == [99]
    assert [cell.generator.settings["n"] for cell in load_validated_study("~sweep").cells] == [10]


def test_decimal_ranges_are_exact(project):
    assert list_labels("generator.sd=range(0.1,0.4,0.1)") == [(0.1,), (0.2,), (0.3,)]


def test_listed_cells_cross_with_the_sweep_without_the_excluded_cells(project):
    project.append(
        "study.yaml",
        """
        sweep: {generator.n: [5, 6]}
        cells: [{generator.sd: 1, replications: 3}, {generator.sd: 2}]
        exclude: [{generator.sd: 2, generator.n: [5]}]
        """,
    )
    cell_settings = {
        (*cell.generator.settings.values(), cell.replications)
        for cell in load_validated_study().cells
    }
    assert cell_settings == {(5, 1, 3), (6, 1, 3), (6, 2, 20)}


def test_interpolations_follow_the_swept_value(project):
    project.edit("study.yaml", "n: 10", "n: '${size}'")
    project.append("study.yaml", "size: 3")
    assert [cell.generator.settings["n"] for cell in load_validated_study("size=4,5").cells] == [
        4,
        5,
    ]


def test_groups_are_swept_and_user_files_take_precedence(project):
    project.write("estimator/latent_quadratic.yaml", "_target_: mine.first")
    override = "estimators.interaction=latent_no_interaction,latent_quadratic"
    cells = load_validated_study("~sweep", override, study="latent_covariates").cells
    assert [cell.estimators["interaction"].target for cell in cells] == [
        "recovery.estimators.MixedModel",
        "mine.first",
    ]
    assert "interactions" not in str(cells[0].estimators["interaction"].settings)


def test_a_packaged_study_can_be_extended(project):
    project.write("more.yaml", "defaults: [study/latent_covariates]\nreplications: 7")
    study = load_validated_study(study="more.yaml")
    assert (study.name, len(study.cells), study.cells[0].replications) == ("more", 6, 7)


def test_a_dictconfig_is_a_study(project):
    config = OmegaConf.load("study.yaml")
    assert [cell.labels for cell in load_validated_study("seed=1,2", study=config).cells] == [
        {"seed": 1},
        {"seed": 2},
    ]


@pytest.mark.parametrize(
    ("override", "pattern"),
    [
        ("replication=5", "Did you mean 'replications'"),
        ("generator.sdd=1,2", "Did you mean '(generator.)?sd'"),
        ("generatr.n=5", "Did you mean 'generator"),
        ("n=5", "Did you mean 'generator.n'"),
        ("estimators.maen.shrink=0.1", "Did you mean '(estimators.)?mean"),
        ("estimators.mean.shrnk=0.1", "Did you mean '(estimators.mean.)?shrink'"),
        ("estimators.mean._target_=mine.maen", "Did you mean '(mine.)?mean'"),
        ("reference=frist", "Did you mean 'first'"),
        ("replications=0", "whole number"),
        ("level=95", "between 0 and 1"),
        ("generator.n=range(1,10000000)", "100,?000"),
        ("~generator.n", "needs.*n"),
    ],
)
def test_invalid_overrides_are_refused_with_a_remedy(project, override, pattern):
    with pytest.raises(RecoveryError, match=pattern):
        load_validated_study(override)


@pytest.mark.parametrize(
    ("addition", "pattern"),
    [
        ("seeds: 2", "Did you mean 'seed'"),
        ("sweep: {generator.nn: [1, 2]}", "Did you mean '(generator.)?n'"),
        ("sweep: {generator.n: [1, 2]}\nexclude: [{generator.n: 3}]", "no cell"),
        ("replications: 5", "duplicate key"),
        ("seed: [1", "line"),
    ],
)
def test_invalid_files_are_refused_with_a_remedy(project, addition, pattern):
    project.append("study.yaml", addition)
    with pytest.raises(RecoveryError, match=pattern):
        load_validated_study()


def test_packaged_settings_are_validated_before_any_fit(project):
    with pytest.raises(RecoveryError, match="noise_sd must be"):
        load_validated_study("generator.noise_sd=0.1,-1", study="latent_covariates")
    with pytest.raises(RecoveryError, match="Did you mean 'latent_covariates'"):
        load_validated_study(study="latent_covariate")
