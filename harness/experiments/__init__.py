"""The papers' figures and tables. An experiment is a function of a `Request`, and one line here."""

EXPERIMENTS = {
    "default": "default:run",
    "accuracy": "accuracy:run",
    "accuracy-time": "accuracy_time:run",
    "rewards": "rewards:run",
    "csbm": "csbm:run",
    "approximation": "approximation:run",
    "regret": "regret:run",
    "corruption": "corruption:run",
    "exact-first-layer": "exact_first_layer:run",
    "shared": "shared:run",
    "cache": "cache:run",
    "grarf-scores": "grarf_scores:run",
    "grarf-curves": "grarf_curves:run",
    "grarf-field-size": "grarf_field_size:run",
    "grarf-ldd": "grarf_ldd:run",
}
