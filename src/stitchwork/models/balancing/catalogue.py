"""The methods by name. A setting only ever picks from this table and gives numbers, so it can run no code."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from stitchwork.errors import StitchworkError, first_line, require, suggest
from stitchwork.models.balancing import aggregated as by_gradient
from stitchwork.models.balancing.aggregated import Aggregated, Remembering, ScaleFree, Unweighted
from stitchwork.models.balancing.dwa import Dwa
from stitchwork.models.balancing.learnt import Famo, GradNorm, LearntScale
from stitchwork.models.balancing.method import INSTALL, Method, Step
from stitchwork.models.balancing.scalarised import GeometricMean, RandomWeights, Scalarised

FIXED = "fixed"
PER_TASK = None  # as a default: the argument is a list with a number for each task
EXCESS_STATE = ("_weights", "_sq_grad_sum", "_initial_w", "_n_steps")

# The keywords are all the arguments that a user may set, with their defaults. An error lists the first few names.
METHODS: dict[str, partial[Any]] = {
    "uncertainty": partial(LearntScale, "UW", "log_var", lr=0.025),
    "dwa": partial(Dwa, temperature=2.0),
    "gradnorm": partial(GradNorm, lr=0.025, alpha=1.5),
    "famo": partial(Famo, lr=0.025, weight_decay=1e-3),
    "pcgrad": partial(Aggregated, "PCGradWeighting"),
    "cagrad": partial(ScaleFree, "CAGradWeighting", c=0.4),
    "mgda": partial(Aggregated, "MGDAWeighting", epsilon=1e-3, max_iters=100),
    "upgrad": partial(ScaleFree, "UPGradWeighting", pref_vector=PER_TASK),
    "imtl_l": partial(LearntScale, "IMTLL", "log_scale", lr=0.025),
    "random": partial(RandomWeights, "Random"),
    "geometric_mean": partial(GeometricMean, "GeometricMean"),
    "stch": partial(Scalarised, "STCH", mu=1.0, weights=PER_TASK, reference=PER_TASK),
    "cosmos": partial(Scalarised, "COSMOS", lambda_=0.1, weights=PER_TASK),
    "pbi": partial(Scalarised, "PBI", theta=0.5, weights=PER_TASK, reference=PER_TASK),
    "dualproj": partial(ScaleFree, "DualProjWeighting", pref_vector=PER_TASK),
    "aligned_mtl": partial(Aggregated, "AlignedMTLWeighting", pref_vector=PER_TASK, scale_mode="min"),
    "imtl_g": partial(ScaleFree, "IMTLGWeighting"),
    "fairgrad": partial(Aggregated, "FairGradWeighting", alpha=2.0),
    "krum": partial(by_gradient.Krum, "KrumWeighting", n_byzantine=0, n_selected=1),
    "config": partial(Unweighted, "ConFIG", pref_vector=PER_TASK),
    "graddrop": partial(Unweighted, "GradDrop", leak=PER_TASK),
    "trimmed_mean": partial(by_gradient.TrimmedMean, "TrimmedMean", trim_number=1),
    "gradvac": partial(Remembering, "GradVacWeighting", ("_phi_t",), beta=0.5),
    "pcd": partial(Remembering, "PCDWeighting", ("_sq_norm_ema", "_n_steps"), tau=0.02, beta=0.999),
    "cr_mogm": partial(by_gradient.CrMogm, "CRMOGMWeighting", ("_lambda",), alpha=0.9),
    "excess_mtl": partial(by_gradient.ExcessMtl, "ExcessMTLWeighting", EXCESS_STATE, robust_step_size=1.0),
    "nash_mtl": partial(
        by_gradient.NashMtl, "NashMTL", ("prvs_alpha", "step"), max_norm=1.0, update_weights_every=1, optim_niter=20
    ),
}
OTHER_NAMES = {"uw": "uncertainty", "rlw": "random", "gls": "geometric_mean", "none": FIXED}
NEED_TWO_BATCHES = ("modo", "sdmgrad")


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()


def find_method(name: str | None, arguments: dict[str, Any]) -> Callable[[int], Method] | None:
    """A function of the number of tasks, or None for fixed weights. TorchJD is not imported yet."""
    names = {_plain(known): known for known in (FIXED, *METHODS)} | OTHER_NAMES
    given = _plain(name or FIXED)
    require(given not in NEED_TWO_BATCHES, f"balancing: {name} needs two independent batches a step. Try `cr_mogm`.")
    require(given in names, f"balancing: there is no method {name!r}. {suggest(name, [FIXED, *METHODS])}")
    if names[given] == FIXED:
        require(not arguments, "balancing_args has no effect on fixed weights. Set `balancing`, or remove it.")
        return None
    method = METHODS[names[given]]
    for key, value in arguments.items():
        remedy = suggest(key, method.keywords) if method.keywords else "It takes none."
        require(key in method.keywords, f"balancing_args: {name} has no argument {key!r}. {remedy}")
        _check_value(key, value, method.keywords[key])
    return partial(method, **arguments)


def _check_value(key: str, value: Any, default: Any) -> None:
    def is_amount(number: Any) -> bool:
        return type(number) in (int, float) and 0 <= number < math.inf

    if default is PER_TASK:
        fits = value is None or (isinstance(value, list) and all(map(is_amount, value)))
        wanted = "a list with a number from 0 for each task"
    elif isinstance(default, str):
        fits, wanted = isinstance(value, str), f"a word such as {default}"
    elif isinstance(default, int):
        fits, wanted = type(value) is int and value >= 0, "a whole number from 0"
    else:
        fits, wanted = is_amount(value), "a number from 0"
    require(fits, f"balancing_args: {key} must be {wanted}, but is {value!r}.")


def try_method(name: str, create: Callable[[int], Method], task_count: int) -> None:
    """Weigh a made-up step, so that unusable arguments or a missing package are refused before any work is done."""
    gradients = torch.eye(task_count) + 1
    step = Step(list(range(task_count)), [1] * task_count, 0, torch.ones(task_count, dtype=torch.float64), gradients)
    try:
        method = create(task_count)
        for key, value in method.arguments.items():
            count = len(value) if isinstance(value, list) else task_count
            require(count == task_count, f"balancing_args: {key} lists {count} numbers for {task_count} tasks.")
        fewest = method.fewest_tasks if isinstance(method, Aggregated) else 2
        require(task_count >= fewest, f"balancing: {name} needs {fewest} tasks or more, but there are {task_count}.")
        with torch.random.fork_rng(devices=[]):
            gradient = method.combine(step)[0]
    except ImportError as error:
        raise StitchworkError(f"balancing: {name} needs a solver that is missing. {INSTALL}") from error
    except (ValueError, ArithmeticError) as error:
        raise StitchworkError(f"balancing_args: {name} refuses them: {first_line(error)}") from error
    require(gradient.isfinite().all() and gradient.any(), f"balancing_args: with these, {name} gives no gradient.")
