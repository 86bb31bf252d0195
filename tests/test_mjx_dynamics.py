"""The solver, integrators and algebra in JAX, against C MuJoCo and NumPy."""

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, assert_same

import jaxenv
from jaxenv.physics.linear import by_cholesky, by_leaves_first, inverse_forms, solve_definite

pytestmark = pytest.mark.usefixtures("quick_compiles")

# Every kind of constraint row acts: an equality, dry friction, limits and a contact.
MACHINE = """
<mujoco>
  <option timestep="0.003" {options} tolerance="1e-14"/>
  <default><geom type="capsule" size=".02" contype="0" conaffinity="0"/><joint axis="0 1 0"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body pos="0 0 .098"><joint name="x" type="slide" axis="1 0 0" frictionloss="3"/>
      <joint name="z" type="slide" axis="0 0 1"/><geom name="foot" type="sphere" size=".1"/>
      <body pos="0 0 .5"><joint name="a" range="-3 3" damping=".3" frictionloss=".05"/>
        <geom fromto="0 0 0 .2 0 0"/>
        <body pos=".2 0 0" euler="10 20 0"><joint name="b" armature=".01" stiffness="2"/>
          <geom fromto="0 0 0 .1 .1 0"/>{more}</body></body></body>
    <body pos="1 0 1"><joint name="c" damping=".1"/><geom fromto="0 0 0 .2 0 0"/></body>
  </worldbody>
  <contact><pair geom1="floor" geom2="foot" friction=".3 .3"/></contact>
  <equality><joint joint1="c" joint2="b" polycoef="0 2 0 0 0"/></equality>
  <tendon><fixed range="-.2 .2" frictionloss=".02" armature=".01">
    <joint joint="a" coef="1"/><joint joint="b" coef="1"/></fixed></tendon>
  <actuator><motor joint="x" gear="60"/><position joint="b" kp="4" kv=".2"/></actuator>
</mujoco>"""
BALL = '<body pos=".1 .1 0"><joint type="ball" range="0 4"/><geom fromto="0 0 0 0 .1 .1"/></body>'


class Machine(jaxenv.Task):
    options: str = ""
    more: str = ""

    def scene(self):
        return mujoco.MjSpec.from_string(MACHINE.format(options=self.options, more=self.more))

    def begin(self, key, persistent):
        return jaxenv.Start()

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {"height": now.joint_pos("z")}


@pytest.mark.parametrize("engine", ["simd", pytest.param("mjx", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("options", "more"),
    [
        ('integrator="Euler"', BALL),
        ('integrator="implicitfast"', BALL),
        ('integrator="RK4"', ""),
        ('integrator="RK4"', BALL),
        ('cone="elliptic"', ""),
    ],
    ids=["euler", "implicitfast", "flat-rk4", "rk4", "elliptic"],
)
def test_a_machine_moves_as_in_plain_mujoco(options, more, engine, x64):
    env = jaxenv.make(Machine(options=options, more=more), engine=engine)
    data, kinds = mujoco.MjData(model := env.mj_model), set()
    state, step = env.replace(engine="mujoco").reset(KEY), jax.jit(env.step)
    for action in np.random.default_rng(0).uniform(-1, 1, (6, 2)).repeat(25, axis=0):
        data.ctrl = action
        mujoco.mj_step(model, data)
        state, kinds = step(state, action), kinds | set(data.efc_type[data.efc_force != 0])
    assert len(kinds) == 6
    assert_same((state.physics.qpos, state.physics.qvel), (data.qpos, data.qvel), atol=1e-6)


@pytest.mark.parametrize("solve", [by_cholesky, solve_definite])
@pytest.mark.parametrize(("size", "columns"), [(1, ()), (7, ()), (30, (4,)), (60, ())])
def test_definite_systems_are_solved_under_nested_vmap(solve, size, columns, x64):
    rng = np.random.default_rng(size)
    root, right = rng.normal(size=(3, size, size + 2)), rng.normal(size=(2, size, *columns))
    matrices = root @ root.swapaxes(1, 2)
    found = jax.jit(jax.vmap(jax.vmap(solve, (None, 0)), (0, None)))(matrices, right)
    expected = [[np.linalg.solve(matrix, x) for x in right] for matrix in matrices]
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_the_solve_for_trees_agrees_with_numpy(x64):
    rng = np.random.default_rng(0)
    root, rows = rng.normal(size=(7, 9)), rng.normal(size=(3, 7))
    solutions = np.linalg.solve(matrix := root @ root.T, rows.T).T
    np.testing.assert_allclose(by_leaves_first(matrix, rows[0]), solutions[0], rtol=1e-9)
    np.testing.assert_allclose(inverse_forms(matrix, rows), (rows * solutions).sum(1), rtol=1e-9)
