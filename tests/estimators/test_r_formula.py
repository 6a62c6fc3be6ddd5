import pytest
from r_support import fit_code, requires_r

from recovery.contracts import ModelError
from recovery.estimators import Lmer
from recovery.estimators.r.formula import validate_formula

VALID_FORMULAS = [
    "y ~ x + (1 + x | id)",
    "log(y+1)~0+a*b-a:b+(x||school/class)+offset(log(n))",
    "y ~ . + poly(x, 2, raw = TRUE) + I(x**2 > -1e-3) + splines::ns(âge, df=3L) + (1|`my id`)",
    "y ~ relevel(factor(g), ref = 'b') + I(!a %in% c(1, .5) & b != 2) +\n (1 | id)\n",
]


@requires_r
@pytest.mark.parametrize("formula", VALID_FORMULAS)
def test_r_parses_the_validated_text_as_the_original(formula):
    code = "fit <- function(data) c(equal = identical(str2lang(data[1]), str2lang(data[2])))"
    assert fit_code(code, [formula, validate_formula(formula)]).values == {"equal": 1}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ print(1) + (1 | id)",
        "y ~ `print`(1)",
        "y ~ 'print'(1)",
        "y ~ (print)(1)",
        "y ~ I(print)(1)",
        "y ~ base::print(1)",
        "y ~ splines::interpSpline",
        "y ~ x; print(1)",
        "y ~ x # comment\nprint(1)",
        "y ~ I((log = print)) + log(1)",
        "y ~ I(log<-print) + log(1)",
        "y ~ I(print -> log)",
        "y ~ x |> log()",
        "y ~ x %o% z",
        "y ~ I(function(x) 1)",
        "y ~ I(\\(x) 1)",
        "y ~ I(repeat -1)",
        "y ~ {x}",
        "y ~ x[1]",
        "y ~ a$b",
        'y ~ I(r"(a)")',
        "y ~ I('\\'')",
        "y ~ (x || `print(1)`)",
        "y ~ (1 | id",
        "y ~ x)",
        "y ~ x ~ z",
        "log(y)",
        "",
        None,
    ],
)
def test_lmer_refuses_other_r_code(formula):
    with pytest.raises(ModelError, match="formula"):
        Lmer(formula)
