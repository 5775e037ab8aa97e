"""From the description in format 1 to today's. The arrays are laid out alike."""

from typing import Any


def migrated(old: dict[str, Any], new_is_replicated: bool) -> dict[str, Any]:
    """The description that the same fit would be saved with now."""
    model, bayesian = old["model"], old["estimator"] == "bayes"
    effect, powers = model["subject_effect"], model["powers"]
    new_component = "new" if effect == "none" else "new_replicate"
    floors = {"reference": model["reference_rounding_sd"], new_component: model["new_rounding_sd"]}
    if effect != "none":
        floors |= {"subject_effect": 0.0} | ({} if bayesian else {"new": model["new_rounding_sd"]})
    if model["design"] == "linked":
        floors["occasion"] = 0.0
    no_effect = "none" if bayesian and new_is_replicated else "unsplit"
    origin, width = model["trait_warp"]["origin"], model["trait_warp"]["width"]
    constants = {
        "flexible": {
            "origin": origin,
            "width": width if width < float("inf") else None,
            "knots": model["trait_knots"],
        },
        "time": {"typical_trend": model["typical_trend"]},
        "monotone": {"knots": model["bias_knots"]},
    }

    def part(kind: str, curve: str = "") -> dict[str, Any]:
        return {"kind": kind} | (
            {"powers": powers[curve]} if kind == "fractional" else constants.get(kind, {})
        )

    return {
        "study": old["study"]
        | {
            "names": {role: method["name"] for role, method in old["methods"].items()},
            "units": {role: method["units"] for role, method in old["methods"].items()},
        },
        "model": {
            "span": [model["low"], model["centre"], model["high"]],
            "trait": part(model["trait"]),
            "movement": part(model["design"]),
            "errors": part(model["errors"]),
            "methods": {
                "reference": {
                    "bias": part("none"),
                    "sd": "reference",
                    "effect": part("equal" if effect == "both" else "none"),
                },
                "new": {
                    "bias": part(model["bias"], "bias"),
                    "sd": new_component,
                    "effect": part(no_effect if effect == "none" else "own"),
                },
            },
            "sds": [
                part(model["sd"], name) | {"component": name, "floor": floor}
                for name, floor in floors.items()
            ],
        },
        "record": old | {"kind": "joint" if bayesian else "two-stage"},
    }
