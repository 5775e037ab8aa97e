"""Running nutpie, for both engines."""

from typing import Any

# nutpie's names for the statistics that are kept, and ArviZ's.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "mean_tree_accept": "acceptance_rate",
}


def run_nuts(compiled: Any, **options: Any) -> Any:
    """Call `nutpie.sample` so that Ctrl-C stops it. A blocking call would hand back part of the draws."""
    import nutpie

    run = nutpie.sample(compiled, blocking=False, **options)
    try:
        return run.wait()
    except BaseException:
        run.cancel()
        raise
