"""The fast engine: each subject's latent variables are integrated out, and NUTS samples the rest."""
