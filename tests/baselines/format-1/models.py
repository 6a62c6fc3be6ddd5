"""The generator and estimator of the recorded baseline."""

import recovery


def draw(rng, n):
    latent = rng.normal(size=n)
    data = latent + rng.normal(size=n)
    return recovery.Sample(data, truth={"mu": 0.0}, latent={"ability": latent})


def fit(data, shift=0.0):
    if data[0] > 2:
        raise ValueError("injected failure")
    se = data.std(ddof=1) / len(data) ** 0.5
    return recovery.Estimates(
        {"mu": data.mean() + shift}, se={"mu": se}, latent={"ability": data / 2}
    )
