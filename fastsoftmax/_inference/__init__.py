"""Standard errors, tests and marginal effects of an unpenalised fit."""
