"""Link functions: increasing functions from an outcome to the latent process.

`coordinates` are a link's working parameters: a location, followed by the square roots of its
non-negative parameters.
"""
