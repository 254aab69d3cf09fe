"""The commands tfa-train, tfa-eval, tfa-sweep and tfa-report."""
