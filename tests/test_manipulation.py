"""Each manipulation task can be solved, pays for solving it, and holds together."""

import jax
import numpy as np
import pytest
from trials import Player, deepest_overlap

import jaxenv
from jaxenv.tasks import Bounce, Cabinet, Lift, Peg, Stewart
from jaxenv.tasks.manipulation.catalogue import MANIPULATION
from jaxenv.tasks.manipulation.scripted import scripted_policy

pytestmark = pytest.mark.usefixtures("quick_compiles")

ONE_OFFS = {"first_grasp", "first_entry", "settled"}


def check_pay(solved, others):
    """Every term is paid somewhere, one-off bonuses once, and success pays best."""
    for name in solved[0].terms:
        assert any(trial.terms[name].any() for trial in solved + others), name
    for name in ONE_OFFS & solved[0].terms.keys():
        assert {np.count_nonzero(trial.terms[name]) for trial in solved} == {1}, name
        assert all(np.count_nonzero(trial.terms[name]) <= 1 for trial in others), name
    assert min(trial.earnings for trial in solved) > max(trial.earnings for trial in others)


@pytest.mark.parametrize(
    "name",
    [
        name if name == "panda-lift" else pytest.param(name, marks=pytest.mark.slow)
        for name in MANIPULATION
        if name != "shadow-reorient"
    ],
)
def test_a_script_solves_it_twice_running_and_out_earns_flailing_idling_and_hovering(name):
    player = Player(jaxenv.make(name), num_envs=8)
    task, solved = player.env.task, player.play("solve", episodes_per_env=2)
    others = player.play("random", episodes_per_env=3) + player.play("zero")
    if isinstance(task, Cabinet | Lift | Peg):
        empty_handed = player.play("hover") + player.play("press")
        assert not any(trial.terms["hold"].any() for trial in empty_handed)
        others += empty_handed
    assert np.mean([trial.has_succeeded for trial in solved]) >= 0.8
    assert not any(trial.has_succeeded for trial in others)
    assert not any(trial.has_diverged for trial in solved + others)
    check_pay([trial for trial in solved if trial.has_succeeded], others)
    # Less than it takes to be pushed out at the far side of the paddle, the plate or a limb.
    limit = {Bounce: 0.019, Stewart: 0.04}.get(type(task), 0.015)
    assert deepest_overlap(task.model, solved + others) < limit


@pytest.mark.slow
def test_the_hands_policy_turns_the_cube_and_each_goal_is_paid_once_and_replaced():
    player = Player(jaxenv.make("shadow-reorient"), num_envs=24)
    played, others = player.play("solve"), player.play("random") + player.play("zero")
    solved = [trial for trial in played if trial.has_succeeded]
    assert len(solved) >= len(played) / 2
    assert not any(trial.has_succeeded or trial.has_diverged for trial in others)
    check_pay(solved, others)
    for trial in solved:
        assert (np.diff(np.flatnonzero(trial.terms["goal"])) > 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("panda-lift", {"robot": "rm65", "ahead": (0.25, 0.32), "goal_height": (0.1, 0.2)}),
        ("rm65-peg", {"robot": "panda", "socket_position": (0.5, 0)}),
    ],
)
def test_a_script_solves_it_with_the_other_arm_and_tool_actions(name, options):
    env = jaxenv.make(name, actions="tool", **options)
    scores = jaxenv.evaluate(env, scripted_policy(env), jax.random.key(0), episodes=8)
    assert (env.action_size, scores.success_rate) == (7, 1)


def test_a_script_is_refused_where_there_is_none_or_it_would_misread():
    with pytest.raises(ValueError, match=r"no scripted policy.*Lift"):
        scripted_policy(jaxenv.make("cartpole-balance"))

    class Reversed(jaxenv.tasks.Stewart):
        def observe(self, now, key):
            return super().observe(now, key)["policy"][::-1]

    with pytest.raises(ValueError, match="cannot tell the parts"):
        scripted_policy(jaxenv.make(Reversed()))


def test_a_script_reads_the_newest_of_a_stack():
    env, obs = jaxenv.make("stewart-balance"), np.linspace(-0.01, 0.02, 28)
    stacked = scripted_policy(jaxenv.stack_observations(env, 2))({"policy": obs}, None)
    assert (stacked == scripted_policy(env)({"policy": obs[14:]}, None)).all()
