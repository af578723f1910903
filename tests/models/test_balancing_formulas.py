"""Each method against its paper's formula, written out again here without TorchJD."""

import io
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, nnls
from scipy.special import softmax

from stitchwork.models.balancing.catalogue import METHODS, find_method
from stitchwork.models.balancing.method import Step

# Three tasks' gradients, of which the first conflicts with the others.
J = np.array([[-4.0, 1, 1, 0.5], [6, 1, 1, -2], [1, -2, 0.5, 1]])
NORMS = np.linalg.norm(J, axis=1)
LOSSES = np.array([0.5, 2.0, 1.2])


def method(name, tasks=3, **arguments):
    return find_method(name, arguments)(tasks)


def step(losses=LOSSES, gradients=J, tasks=None, epoch=0, after=None, counts=None):
    tasks = list(range(len(gradients))) if tasks is None else tasks
    losses, gradients = torch.tensor(losses)[tasks], torch.tensor(gradients)[tasks]
    return Step(tasks, counts or [1] * len(tasks), epoch, losses, gradients, after and torch.tensor(after)[tasks])


def run(balance, one):
    """The shared gradient and the weights."""
    gradient, weights, _ = balance.combine(one)
    balance.learn(one)
    return gradient.numpy(), weights.numpy()


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def on_simplex(cost):
    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    return minimize(cost, np.ones(3) / 3, bounds=[(0, 1)] * 3, constraints=sums_to_one, tol=1e-14).x


def into_dual_cone(vector):
    """The nearest direction that conflicts with no task."""
    return vector + nnls(J.T, -vector)[0] @ J


def cagrad(c):
    mean = J.mean(axis=0)
    radius = c * np.linalg.norm(mean)
    worst = on_simplex(lambda w: w @ J @ mean + radius * np.linalg.norm(w @ J)) @ J
    return mean + radius * worst / np.linalg.norm(worst)


def aligned_mtl():
    left, singular, right = np.linalg.svd(J, full_matrices=False)
    return singular.min() * (left @ right).mean(axis=0)


def imtl_g():
    differences, units = J[0] - J[1:], J[0] / NORMS[0] - J[1:] / NORMS[1:, None]
    rest = J[0] @ units.T @ np.linalg.inv(differences @ units.T)
    return np.array([1 - rest.sum(), *rest]) @ J


def conflict_free():
    direction = np.linalg.pinv(J / NORMS[:, None]) @ np.ones(3)
    direction /= np.linalg.norm(direction)
    return (J @ direction).sum() * direction


def pbi(theta):
    direction = np.ones(3) / np.sqrt(3)
    across = LOSSES - (LOSSES @ direction) * direction
    return direction + theta * across / np.linalg.norm(across)


def cosmos(strength):
    ray, length = np.ones(3) / np.sqrt(3), np.linalg.norm(LOSSES)
    return 1 / 3 - strength * (ray / length - (ray @ LOSSES) * LOSSES / length**3)


FORMULAS = {
    "geometric_mean": ({}, lambda: (LOSSES.prod() ** (1 / 3) / (3 * LOSSES)) @ J),
    "stch": ({"mu": 0.3}, lambda: softmax(LOSSES / 3 / 0.3) / 3 @ J),
    "pbi": ({"theta": 2}, lambda: pbi(2) @ J),
    "cosmos": ({"lambda_": 0.7}, lambda: cosmos(0.7) @ J),
    "cagrad": ({"c": 0.6}, lambda: cagrad(0.6)),
    "mgda": ({"epsilon": 1e-9, "max_iters": 2000}, lambda: on_simplex(lambda w: w @ J @ J.T @ w) @ J),
    "upgrad": ({}, lambda: np.mean([into_dual_cone(row) for row in J], axis=0)),
    "dualproj": ({"pref_vector": [0.1, 0.8, 0.1]}, lambda: into_dual_cone(np.array([0.1, 0.8, 0.1]) @ J)),
    "aligned_mtl": ({}, aligned_mtl),
    "imtl_g": ({}, imtl_g),
    "config": ({}, conflict_free),
    "trimmed_mean": ({}, lambda: np.median(J, axis=0)),
}


@pytest.mark.parametrize("scale", [1, 1e-5], ids=["ordinary", "tiny gradients"])
@pytest.mark.parametrize("name", FORMULAS)
def test_the_gradient_is_the_papers(name, scale):
    arguments, formula = FORMULAS[name]
    close(run(method(name, **arguments), step(gradients=J * scale))[0] / scale, formula(), 3e-3)


def test_pcgrad_projects_each_gradient_off_those_it_conflicts_with_in_a_random_order():
    def projected(task, order):
        own = J[task]
        for other in order:
            own = own - min(own @ J[other], 0) / NORMS[other] ** 2 * J[other]
        return own

    first, second, third = ([projected(t, order) for order in permutations({0, 1, 2} - {t})] for t in range(3))
    possible = np.array([a + b + c for a in first for b in second for c in third])
    torch.manual_seed(0)
    misses = np.array([abs(possible - run(method("pcgrad"), step())[0]).max(axis=1) for _ in range(10)])
    assert misses.min(axis=1).max() < 1e-9 and len(set(misses.argmin(axis=1))) > 1


@pytest.mark.parametrize(("name", "arguments", "power"), [("fairgrad", {}, 2), ("nash_mtl", {"max_norm": 0}, 1)])
def test_fairgrad_and_nash_mtl_solve_their_equations(name, arguments, power):
    gradient, weights = run(method(name, **arguments), step())
    close(J @ gradient, weights ** (-1 / power), 1e-2)


def test_krum_takes_the_gradient_nearest_to_its_neighbours():
    gradients = np.array([[0.0, 1], [1, 1], [3, 1], [50, 1]])
    close(run(method("krum", 4), step(np.ones(4), gradients))[1], [0, 1, 0, 0])


def test_graddrop_keeps_one_sign_with_the_probability_of_its_purity():
    torch.manual_seed(0)
    gradient = run(method("graddrop"), step(gradients=np.repeat([[3.0], [-2], [1]], 4000, axis=1)))[0]
    assert set(gradient) == {4, -2} and (gradient > 0).mean() == pytest.approx((1 + 2 / 6) / 2, abs=0.03)


def test_random_weights_are_a_softmax_of_normal_draws():
    torch.manual_seed(0)
    expected = softmax(torch.randn(3, dtype=torch.float64).numpy())
    torch.manual_seed(0)
    close(run(method("RLW"), step())[1], expected)


def test_gradvac_raises_the_cosine_to_its_moving_average():
    balance, target = method("gradvac", 2, beta=0.3), 0.0
    for cosine in (0.8, 0.9, 0.1, -0.5):
        pair = np.array([[2, 0], [3 * cosine, 3 * np.sqrt(1 - cosine**2)]])
        turn = max(target * np.sqrt(1 - cosine**2) / np.sqrt(1 - target**2) - cosine, 0)
        close(run(balance, step(gradients=pair))[1], [1 + turn * 3 / 2, 1 + turn * 2 / 3])
        target = 0.7 * target + 0.3 * cosine


def test_pcd_stays_nearest_to_the_first_task_while_the_others_progress():
    units = J / NORMS[:, None]
    progress = {"type": "ineq", "fun": lambda d: units[1:] @ d - 0.1}
    best = minimize(lambda d: np.square(d - units[0]).sum(), units[0], constraints=progress, tol=1e-14).x
    close(run(method("pcd", tau=0.1), step())[0], best / np.linalg.norm(best) * NORMS[0], 1e-4)


def test_cr_mogm_smooths_mgdas_weights():
    balance = method("cr_mogm", alpha=0.8)
    first, second = (run(method("mgda"), step(gradients=own))[1] for own in (J, J[::-1].copy()))
    run(balance, step())
    close(run(balance, step(gradients=J[::-1].copy()))[1], 0.8 * first + 0.2 * second)


def test_excess_mtl_favours_the_task_with_the_most_excess_risk():
    balance, logits, squares, first = method("excess_mtl", robust_step_size=0.1), 0, 0, None
    for gradients in (J, J[::-1].copy(), J / 2):
        squares = squares + gradients**2
        risks = (gradients**2 / np.sqrt(squares)).sum(axis=1)
        logits, first = (logits + 0.1 * risks, risks) if first is None else (logits + 0.1 * risks / first, first)
        close(run(balance, step(gradients=gradients))[1], softmax(logits))


@pytest.mark.parametrize(
    ("name", "weight", "penalty", "optimum"),
    [
        ("uncertainty", lambda s: (-s).exp() / 2, lambda s: s / 2, 1 / (2 * LOSSES)),
        ("imtl_l", torch.exp, torch.neg, 1 / LOSSES),
    ],
)
def test_learnt_scales_descend_their_objective(name, weight, penalty, optimum):
    balance, scales = method(name, lr=0.1), torch.zeros(3, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([scales], lr=0.1)
    for _ in range(100):
        close(weights := run(balance, step())[1], weight(scales.detach()))
        adam.zero_grad()
        (weight(scales) * torch.tensor(LOSSES) + penalty(scales)).sum().backward()
        adam.step()
    close(weights, optimum, 1e-2)


def test_a_learnt_weight_stays_bounded_at_a_loss_of_zero():
    balance = method("uncertainty", lr=1)
    assert max(run(balance, step(np.zeros(3)))[1].max() for _ in range(150)) < 1e12


def test_dwa_follows_the_ratio_of_the_last_two_epochs_means_over_labelled_rows():
    balance = method("dwa", temperature=0.5)
    close(run(balance, step())[1], 1)
    close(run(balance, step(LOSSES / 2, epoch=1))[1], 1)
    close(run(balance, step(LOSSES / 4, epoch=1, tasks=[0], counts=[3]))[1], 1)
    ratios = np.array([(1 / 2 + 3 / 4) / 4, 1 / 2, 1 / 2])
    close(run(balance, step(epoch=2, tasks=[0, 2]))[1], 3 * softmax(ratios / 0.5)[[0, 2]])
    close(run(balance, step(epoch=3))[1], 3 * softmax(np.array([1 / ratios[0], 1, 2]) / 0.5))


def test_famo_shifts_weight_to_the_task_that_improves_least():
    balance, logits = method("famo"), torch.zeros(3, dtype=torch.float64)
    adam, losses = torch.optim.Adam([logits], lr=0.025, weight_decay=1e-3), LOSSES
    for _ in range(8):
        after, z = losses * [0.99, 0.8, 0.9], softmax(logits.numpy())
        close(run(balance, step(losses, after=list(after)))[1], z / losses / (z / losses).sum())
        logits.grad = torch.tensor((np.diag(z) - np.outer(z, z)) @ np.log(losses / after))
        adam.step()
        losses = after
    assert logits.argmax() == 0


def test_gradnorm_descends_its_gradient_loss_and_renormalises():
    balance, weights = method("gradnorm", alpha=0.7), torch.ones(3, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([weights], lr=0.025)
    for index in range(30):
        ratios = torch.tensor([0.99, 0.8, 0.9], dtype=torch.float64) ** index
        close(run(balance, step(LOSSES * ratios.numpy()))[1], weights.detach())
        norms = weights * torch.tensor(NORMS)
        adam.zero_grad()
        (norms - (norms.mean() * (ratios / ratios.mean()) ** 0.7).detach()).abs().sum().backward()
        adam.step()
        weights.data *= 3 / weights.data.sum()


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"dwa"}))
def test_an_absent_task_is_as_if_it_did_not_exist(name):
    """Neither the others' weights nor its own state take it for a task with no loss."""
    lists = {key for key, default in METHODS[name].keywords.items() if default is None}
    three = method(name, 3, **{key: [0.2, 0.5, 0.7] for key in lists})
    two, untouched = method(name, 2, **{key: [0.2, 0.7] for key in lists}), method(name, 3)
    for index in range(3):
        losses, after = LOSSES + index, list(LOSSES * 0.7 + index)
        torch.manual_seed(index)
        found = run(three, step(losses, J + index, [0, 2], after=after))
        torch.manual_seed(index)
        close(found[0], run(two, step(losses[::2].copy(), J[::2] + index, after=after[::2]))[0])
    if "numbers" in three.state_dict():
        assert three.state_dict()["numbers"][1] == untouched.state_dict()["numbers"][1]


@pytest.mark.parametrize("name", METHODS)
def test_state_is_plain_data_from_which_a_method_continues_bit_for_bit(name):
    whole, resumed, random = method(name), method(name), np.random.default_rng(0)
    for index, tasks in enumerate([[0, 1, 2], [0, 2], [0, 1, 2], [1], [0, 2], [0, 1, 2]]):
        parts = (random.uniform(0.5, 2, 3), random.normal(size=(3, 5)).astype("float32"), tasks, index // 2)
        after, results = list(random.uniform(0.5, 2, 3)), []
        for balance in (whole, resumed):
            torch.manual_seed(index)
            results.append(run(balance, step(*parts, after=after))[0])
        np.testing.assert_array_equal(*results)
        torch.save(resumed.state_dict(), file := io.BytesIO())
        (resumed := method(name)).load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


ROWS = st.sampled_from([J[0], J[1], -J[0], 0 * J[0], 1e-6 * J[2], 1e6 * J[2]])


@settings(max_examples=12)
@given(st.tuples(ROWS, ROWS, ROWS), st.tuples(*[st.sampled_from([0.0, 1e-12, 1.0, 1e4])] * 3))
def test_vanishing_equal_and_opposite_gradients_or_losses_give_a_finite_step(rows, losses):
    for name in METHODS:
        balance = method(name)
        for epoch in range(3 if name in ("dwa", "famo", "gradnorm", "gradvac") else 1):
            found = run(balance, step(np.array(losses), np.float32(rows), epoch=epoch, after=list(losses)))
            assert np.isfinite(np.concatenate(found)).all(), name
