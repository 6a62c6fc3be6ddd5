"""One well-behaved fit of each statsmodels model, by name."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.distributed_estimation import DistributedModel
from statsmodels.discrete import conditional_models, truncated_model
from statsmodels.emplike.aft_el import emplikeAFT
from statsmodels.emplike.originregress import ELOriginRegress
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.genmod.qif import QIF
from statsmodels.miscmodels.count import PoissonGMLE
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.multivariate.multivariate_ols import MultivariateLS
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.dimred import SlicedInverseReg
from statsmodels.regression.process_regression import ProcessMLE
from statsmodels.regression.rolling import RollingOLS
from statsmodels.robust.resistant_linear_model import RLMDetS, RLMDetSMM
from statsmodels.sandbox.regression import gmm
from statsmodels.sandbox.regression.penalized import TheilGLS
from statsmodels.tsa import api as tsa
from statsmodels.tsa.forecasting.theta import ThetaModel


def generate_data(row_count=200):
    rng = np.random.default_rng(0)
    x, z, w = rng.normal(size=(3, row_count))
    group = np.arange(row_count) // 5
    effect = rng.normal(size=row_count // 5)[group]
    count = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * x)))
    series = rng.normal(size=row_count)
    for index in range(1, row_count):
        series[index] += 0.5 * series[index - 1]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w + x,
            "id": group,
            "y": x + 3 * effect + 2 * rng.normal(size=row_count),
            "binary": (x + effect + rng.logistic(size=row_count) > 0) * 1,
            "level": np.digitize(x + rng.logistic(size=row_count), [-1, 0.5, 2]),
            "count": count,
            "inflated": count * (rng.random(row_count) > 0.3),
            "proportion": rng.beta(3 * np.exp(0.3 * x), 3),
            "time": rng.exponential(np.exp(-0.5 * x)),
            "series": series,
            "regime": 4 * (np.arange(row_count) // 25 % 2) + rng.normal(size=row_count),
        }
    )


DATA = generate_data()
#: With columns that cause separation, a zero variance or collinearity.
ROWS = DATA.assign(
    separated=(DATA["x"] > 0) * 1,
    rare=((DATA["binary"] == 1) & (DATA["level"] == 3) & (DATA["count"] > 3)) * 1,
    zero=((DATA["count"] == 0) & (DATA["z"] > 0)) * 1,
    censored=((DATA["binary"] == 0) & (DATA["z"] > 1)) * 1,
    centred=DATA["y"] - DATA.groupby("id")["y"].transform("mean"),
    duplicate=2 * DATA["x"],
)
X = sm.add_constant(DATA[["x"]])
INSTRUMENTS = sm.add_constant(DATA[["z", "w"]])
POSITIVE = DATA[DATA["count"] > 0]
INCOMPLETE = DATA[["y", "x", "z"]].assign(x=DATA["x"].mask(DATA.index % 10 == 0))
PAIR = DATA[["series", "x"]]
BFGS = {"method": "bfgs", "disp": 0, "maxiter": 500}
L1 = {"alpha": 0.1, "disp": 0}
GROUPS = {"id": "0 + C(id)"}


def fit_count_model(model_class, response="inflated", **options):
    return model_class(DATA[response], X, **options).fit(**BFGS)


def fit_gam():
    splines = BSplines(DATA[["z"]], df=[5], degree=[3])
    return GLMGam.from_formula("y ~ x", DATA, smoother=splines, alpha=1.0).fit()


def fit_multiple_imputation():
    def get_arguments(data):
        return data["y"], sm.add_constant(data[["x"]])

    return sm.MI(sm.BayesGaussMI(INCOMPLETE.copy()), sm.OLS, get_arguments, burn=2, nrep=3).fit()


def fit_process():
    rows = DATA[:50].assign(visit=np.arange(50) % 5)
    return ProcessMLE.from_formula(
        "series ~ x", rows, scale_formula="1", smooth_formula="1", time="visit", groups="id"
    ).fit()


def fit_distributed():
    return DistributedModel(1).fit([(DATA["y"].to_numpy(), X.to_numpy())], fit_kwds={"alpha": 0.1})


CASES = {
    "OLS": lambda: smf.ols("y ~ x", DATA).fit(),
    "OLS arrays": lambda: sm.OLS(DATA["y"].to_numpy(), X.to_numpy()).fit(),
    "OLS qr": lambda: smf.ols("y ~ x", DATA).fit(method="qr"),
    "OLS HC3": lambda: smf.ols("y ~ x", DATA).fit(cov_type="HC3"),
    "OLS cluster": lambda: (
        smf.ols("y ~ x", DATA).fit().get_robustcov_results("cluster", groups=DATA["id"])
    ),
    "WLS": lambda: smf.wls("y ~ x", DATA, weights=DATA["time"]).fit(),
    "GLS": lambda: sm.GLS(DATA["y"], X, sigma=DATA["time"].to_numpy()).fit(),
    "GLSAR": lambda: sm.GLSAR(DATA["series"], X, 1).iterative_fit(20),
    "TheilGLS": lambda: TheilGLS(DATA["y"], X, r_matrix=[[0, 1]]).fit(),
    "QuantReg": lambda: smf.quantreg("y ~ x", DATA).fit(0.5),
    "RLM": lambda: smf.rlm("y ~ x", DATA).fit(),
    "RLMDetS": lambda: RLMDetS(DATA["y"], X).fit(110),
    "RLMDetSMM": lambda: RLMDetSMM(DATA["y"], X).fit(),
    "GLM": lambda: smf.glm("binary ~ x", DATA, family=sm.families.Binomial()).fit(),
    "GLM bfgs": lambda: smf.glm("count ~ x", DATA, family=sm.families.Poisson()).fit(**BFGS),
    "GLM constrained": lambda: smf.glm("y ~ x + z", DATA).fit_constrained("x = z"),
    "GLMGam": fit_gam,
    "GEE": lambda: smf.gee("binary ~ x", "id", DATA, family=sm.families.Binomial()).fit(),
    "OrdinalGEE": lambda: smf.ordinal_gee("level ~ 0 + x", "id", DATA).fit(),
    "NominalGEE": lambda: smf.nominal_gee(
        "level ~ x", "id", DATA, cov_struct=sm.cov_struct.Independence()
    ).fit(maxiter=300),
    "QIF": lambda: QIF.from_formula("y ~ x", "id", DATA).fit(),
    "Logit": lambda: smf.logit("binary ~ x", DATA).fit(disp=0),
    "Probit": lambda: smf.probit("binary ~ x", DATA).fit(disp=0),
    "MNLogit": lambda: smf.mnlogit("level ~ x", DATA).fit(disp=0),
    "Poisson": lambda: smf.poisson("count ~ x", DATA).fit(disp=0),
    "Poisson constrained": lambda: smf.poisson("count ~ x + z", DATA).fit_constrained("z = 0"),
    "NegativeBinomial": lambda: fit_count_model(sm.NegativeBinomial, "count"),
    "NegativeBinomialP": lambda: fit_count_model(sm.NegativeBinomialP, "count"),
    "GeneralizedPoisson": lambda: fit_count_model(sm.GeneralizedPoisson, "count"),
    "ZIP": lambda: fit_count_model(sm.ZeroInflatedPoisson),
    "ZINB": lambda: fit_count_model(sm.ZeroInflatedNegativeBinomialP),
    "ZIGP": lambda: fit_count_model(sm.ZeroInflatedGeneralizedPoisson),
    "TruncatedPoisson": lambda: truncated_model.TruncatedLFPoisson.from_formula(
        "count ~ x", POSITIVE
    ).fit(**BFGS),
    "TruncatedNB": lambda: truncated_model.TruncatedLFNegativeBinomialP.from_formula(
        "count ~ x", POSITIVE
    ).fit(**BFGS),
    "Hurdle": lambda: fit_count_model(truncated_model.HurdleCountModel),
    "Hurdle NB": lambda: fit_count_model(truncated_model.HurdleCountModel, dist="negbin"),
    "ConditionalLogit": lambda: conditional_models.ConditionalLogit(
        DATA["binary"], DATA[["x"]], groups=DATA["id"]
    ).fit(),
    "ConditionalPoisson": lambda: conditional_models.ConditionalPoisson(
        DATA["count"], DATA[["x"]], groups=DATA["id"]
    ).fit(),
    "ConditionalMNLogit": lambda: conditional_models.ConditionalMNLogit(
        DATA["level"][:90].clip(0, 2), DATA[["x", "z"]][:90], groups=np.arange(90) // 3
    ).fit(rng=0),
    "OrderedModel": lambda: OrderedModel(DATA["level"], DATA[["x"]], distr="logit").fit(**BFGS),
    "BetaModel": lambda: BetaModel.from_formula("proportion ~ x", DATA).fit(disp=0),
    "PoissonGMLE": lambda: PoissonGMLE(DATA["count"], X).fit(**BFGS),
    "TLinearModel": lambda: TLinearModel(DATA["y"], X, fix_df=5).fit(**BFGS),
    "PHReg": lambda: smf.phreg("time ~ x + z", DATA, status=DATA["binary"]).fit(),
    "MixedLM": lambda: smf.mixedlm("y ~ x", DATA, groups="id").fit(),
    "ProcessMLE": fit_process,
    "BinomialBayesMixedGLM": lambda: sm.BinomialBayesMixedGLM.from_formula(
        "binary ~ x", GROUPS, DATA
    ).fit_vb(rng=0),
    "PoissonBayesMixedGLM": lambda: sm.PoissonBayesMixedGLM.from_formula(
        "count ~ x", GROUPS, DATA
    ).fit_vb(rng=0),
    "MICE": lambda: sm.MICE("y ~ x + z", sm.OLS, sm.MICEData(INCOMPLETE)).fit(1, 3),
    "MI": fit_multiple_imputation,
    "IV2SLS": lambda: gmm.IV2SLS(DATA["y"], X, INSTRUMENTS).fit(),
    "IVGMM": lambda: gmm.IVGMM(DATA["y"], X, INSTRUMENTS).fit(optim_args={"disp": 0}),
    "LinearIVGMM": lambda: gmm.LinearIVGMM(DATA["y"], X, INSTRUMENTS).fit(),
    "MultivariateLS": lambda: MultivariateLS.from_formula("y + series ~ x + z", DATA).fit(),
    "OLS elastic net": lambda: smf.ols("y ~ x + z", DATA).fit_regularized(alpha=0.3),
    "OLS ridge": lambda: smf.ols("y ~ x + z", DATA).fit_regularized(alpha=0.3, L1_wt=0),
    "OLS refit": lambda: smf.ols("y ~ x + z", DATA).fit_regularized(alpha=0.5, refit=True),
    "GLM elastic net": lambda: smf.glm("y ~ x", DATA).fit_regularized(alpha=0.1),
    "PHReg elastic net": lambda: smf.phreg("time ~ x + z", DATA).fit_regularized(alpha=0.01),
    "Logit L1": lambda: smf.logit("binary ~ x + z", DATA).fit_regularized(alpha=10, disp=0),
    "MNLogit L1": lambda: smf.mnlogit("level ~ x", DATA).fit_regularized(**L1),
    "Poisson L1": lambda: smf.poisson("count ~ x", DATA).fit_regularized(**L1),
    "NegativeBinomial L1": lambda: sm.NegativeBinomial(DATA["count"], X).fit_regularized(**L1),
    "GeneralizedPoisson L1": lambda: sm.GeneralizedPoisson(DATA["count"], X).fit_regularized(**L1),
    "ZIP L1": lambda: sm.ZeroInflatedPoisson(DATA["inflated"], X).fit_regularized(**L1),
    "Hurdle L1": lambda: truncated_model.HurdleCountModel(DATA["inflated"], X).fit_regularized(
        **L1
    ),
    "Distributed": fit_distributed,
    "AutoReg": lambda: tsa.AutoReg(DATA["series"], 2).fit(),
    "ARDL": lambda: tsa.ARDL(DATA["series"], 1, DATA[["x"]], 1).fit(),
    "UECM": lambda: tsa.UECM(DATA["series"], 1, DATA[["x"]], 1).fit(),
    "ARIMA": lambda: tsa.ARIMA(DATA["series"], order=(1, 0, 0)).fit(),
    "ARIMA Yule-Walker": lambda: tsa.ARIMA(DATA["series"], order=(1, 0, 0), trend="n").fit(
        method="yule_walker"
    ),
    "SARIMAX": lambda: tsa.SARIMAX(DATA["series"].to_numpy(), order=(1, 0, 0)).fit(disp=0),
    "UnobservedComponents": lambda: tsa.UnobservedComponents(DATA["y"], "llevel").fit(disp=0),
    "VARMAX": lambda: tsa.VARMAX(PAIR[:60], trend="n").fit(disp=0),
    "DynamicFactor": lambda: tsa.DynamicFactor(DATA[["x", "w", "level"]][:60], 1, 1).fit(disp=0),
    "DynamicFactorMQ": lambda: tsa.DynamicFactorMQ(
        DATA[["x", "w", "level"]][:60], idiosyncratic_ar1=False
    ).fit(disp=0, tolerance=1e-3),
    "RecursiveLS": lambda: sm.RecursiveLS(DATA["y"], X).fit(),
    "ETS": lambda: tsa.ETSModel(DATA["y"]).fit(disp=0),
    "StateSpaceSmoothing": lambda: tsa.statespace.ExponentialSmoothing(DATA["y"]).fit(disp=0),
    "MarkovRegression": lambda: tsa.MarkovRegression(DATA["regime"], 2).fit(),
    "MarkovAutoregression": lambda: tsa.MarkovAutoregression(DATA["regime"], 2, 1).fit(),
    "VAR": lambda: tsa.VAR(PAIR).fit(1),
    "SVAR": lambda: tsa.SVAR(PAIR, "A", A=np.array([[1, 0], ["E", 1]])).fit(maxlags=1),
    "VECM": lambda: tsa.VECM(PAIR).fit(),
    "HoltWinters": lambda: tsa.ExponentialSmoothing(DATA["y"]).fit(),
    "Theta": lambda: ThetaModel(DATA["y"], deseasonalize=False).fit(),
    "STL": lambda: tsa.STL(DATA["y"], period=5).fit(),
    "RollingOLS": lambda: RollingOLS(DATA["y"], X, 50).fit(),
    "SlicedInverseReg": lambda: SlicedInverseReg(DATA["y"], DATA[["x", "z"]]).fit(),
    "Factor": lambda: sm.Factor(DATA[["x", "w", "level"]], 1).fit(),
    "PCA": lambda: sm.PCA(DATA[["x", "w"]]),
    "MANOVA": lambda: sm.MANOVA.from_formula("y + series ~ x", DATA).mv_test(),
    "ELOriginRegress": lambda: ELOriginRegress(DATA["y"].to_numpy(), DATA[["x"]].to_numpy()).fit(),
    "AFT": lambda: emplikeAFT(DATA["y"].to_numpy(), X.to_numpy(), np.ones(200)).fit(),
    "margins": lambda: smf.logit("binary ~ x", DATA).fit(disp=0).get_margeff(),
    "t_test": lambda: smf.ols("y ~ x", DATA).fit().t_test("x = 1"),
    "Survival": lambda: sm.SurvfuncRight(DATA["time"], DATA["binary"]),
}
