"""Kernels as a whole: random programs, lanes and threads, JAX's transforms, CPUs and the cache."""

import ast
import os
import random
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxenv import simd
from jaxenv.simd import emit, handler, native, scalarize

ROWS = 7


def random_program(rng, depth):
    """From and to four integers and an array of them: exact, so any difference is a fault."""

    def expression(size):
        if not size:
            i, constant = rng.randrange(4), np.int32(rng.randrange(-3, 9))
            return rng.choice([lambda v, a: v[i]] * 3 + [lambda v, a: jnp.int32(constant)])
        x, y = expression(rng.randrange(size)), expression(rng.randrange(size))
        return rng.choice(
            [
                lambda v, a: x(v, a) + y(v, a),
                lambda v, a: x(v, a) * 3 - y(v, a),
                lambda v, a: x(v, a) ^ y(v, a),
                lambda v, a: jnp.where(x(v, a) % 2 == 0, y(v, a), v[0]),
                lambda v, a: a[x(v, a) % ROWS],
            ]
        )

    def statement():
        i, x, y = rng.randrange(4), expression(2), expression(2)
        order, count = rng.sample(range(4), 4), rng.randrange(4)
        simple = [
            lambda v, a: ((*v[:i], x(v, a), *v[i + 1 :]), a),
            lambda v, a: ((*v[:i], v[i] + x(v, a), *v[i + 1 :]), a),
            lambda v, a: (tuple(v[j] for j in order), a),
            lambda v, a: (v, a.at[x(v, a) % (ROWS + 1)].set(y(v, a))),
            lambda v, a: ((a[y(v, a) % ROWS], *v[1:]), a.at[x(v, a) % ROWS].add(1)),
        ]
        if not depth or rng.random() < 0.5:
            return rng.choice(simple)
        one, other = random_program(rng, depth - 1), random_program(rng, depth - 1)

        def counted(j, state):
            return one((j, *state[0][1:]), state[1])

        def scanned(v, a):
            def body(v, row):
                return one((v[0] + row, *v[1:]), a)[0], v[i]

            return lax.scan(body, v, a, reverse=bool(count % 2))

        def from_outside(v, a):
            def body(_, state):
                new, array = one(*state)
                return (new[0] + x(v, a), *new[1:]), array

            return lax.fori_loop(0, y(v, a) % 3, body, (v, a))

        return rng.choice(
            [
                lambda v, a: lax.cond(x(v, a) % 3 == 0, one, lambda *same: same, v, a),
                lambda v, a: lax.cond(x(v, a) > y(v, a), one, other, v, a),
                lambda v, a: lax.switch(x(v, a) % 3, [one, other, simple[2]], v, a),
                lambda v, a: lax.fori_loop(0, x(v, a) % 4, counted, (v, a)),
                lambda v, a: lax.fori_loop(jnp.int32(0), jnp.int32(count), counted, (v, a)),
                scanned,
                from_outside,
            ]
        )

    statements = [statement() for _ in range(rng.randrange(1, 5))]

    def program(values, array):
        for step in statements:
            values, array = step(values, array)
        return values, array

    return program


def assert_same(found, expected):
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("seed", range(24))
def test_random_programs_agree_with_xla(seed, monkeypatch):
    monkeypatch.setattr("jaxenv.simd.workspace._LONGEST_RUN", [3, 400][seed % 2])
    program = random_program(random.Random(seed), depth=3)
    numbers = np.random.default_rng(seed).integers(-20, 20, (4 + ROWS, 37), np.int32)
    args = tuple(numbers[:4]), numbers[4:].T
    assert_same(jax.vmap(simd.kernel(program))(*args), jax.jit(jax.vmap(program))(*args))


def newton(x, scale):
    """Cube roots of (8,), by so much work that threads share it, with passes that differ."""

    def improve(y):
        for _ in range(40):
            y = y - 0.01 * (y - x / y**2) + 1e-30 * jnp.sin(y)
        return y

    root = lax.while_loop(lambda y: jnp.abs(y**3 - x).max() > 1e-3, improve, x)
    return {"root": root * scale, "tiny": x[0] * 1e-30 * 1e-9, "same": x, "flag": x[0] > 2}


ROOTS = simd.kernel(newton)
POINTS = np.random.default_rng(0).uniform(1, 9, (300, 8)).astype(np.float32)


def roots(points):
    return jax.vmap(ROOTS, (0, None))(points, 1.0)


def rows(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


def test_a_result_has_the_same_bits_in_any_lane_and_any_batch():
    whole = roots(POINTS)
    np.testing.assert_allclose(whole["root"], np.cbrt(POINTS), atol=1e-3)
    order = np.random.default_rng(1).permutation(300)
    for index in (order, order[:1], order[:17], order[:0]):
        assert_same(roots(POINTS[index]), rows(whole, index))
    assert_same(ROOTS(POINTS[5], 1.0), rows(whole, 5))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_result_has_the_same_bits_on_one_thread():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from test_simd_kernels import *; np.savez('alone', **roots(POINTS))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert_same(dict(np.load("alone.npz")), roots(POINTS))


def test_a_nan_stays_in_its_lane():
    spoilt = POINTS.copy()
    spoilt[::3] = np.nan
    found, is_kept = roots(spoilt), np.arange(300) % 3 > 0
    assert np.isnan(found["root"][::3]).all()
    assert_same(rows(found, is_kept), rows(roots(POINTS), is_kept))


def test_a_lane_that_skips_a_branch_cannot_hang_a_loop_in_it():
    def halved(x):
        return lax.while_loop(lambda y: ~(y < 1), lambda y: y / 2, x)

    guarded = simd.kernel(lambda x: lax.cond(jnp.isfinite(x), halved, jnp.zeros_like, x))
    found = jax.vmap(guarded)(np.array([np.nan, 3, np.inf, 10]))
    assert found.tolist() == [0, 0.75, 0, 0.625]


def test_nested_vmaps_are_one_call_with_no_python():
    nested = jax.vmap(jax.vmap(ROOTS, (1, None)), (None, 0))
    points, scales = POINTS[:5].T, np.array([1, 2, 4], np.float32)
    expected = scales[:, None, None] * roots(POINTS[:5])["root"]
    np.testing.assert_array_equal(nested(points, scales)["root"], expected)
    text = jax.jit(nested).lower(points, scales).as_text()
    assert text.count("custom_call") == 1
    assert "callback" not in text


def test_a_state_is_updated_in_place_and_the_callers_copy_stays():
    def swapped(state, gain):
        return {"x": state["y"] * gain, "y": state["x"] + state["y"][::-1]}

    start = {"x": jnp.arange(5005.0).reshape(-1, 5), "y": jnp.ones((1001, 5))}
    kept, step = jax.tree.map(np.array, start), jax.vmap(simd.kernel(swapped), (0, None))
    assert "output_operand_alias" in jax.jit(step).lower(start, 2.0).as_text()

    def run(step):
        return lax.scan(lambda state, gain: (step(state, gain), state), start, jnp.arange(3.0))

    found, expected = run(step), run(jax.vmap(swapped, (0, None)))
    jax.tree.map(np.testing.assert_array_equal, (found, start), (expected, kept))


def test_a_kernel_takes_closures_and_has_derivatives():
    def total(weight, xs):
        inner = simd.kernel(lambda x: (jnp.sin(weight * x), (x > 0).astype(int)))
        return jax.vmap(inner)(xs)[0].sum()

    xs = POINTS[:, 0]
    assert jax.jit(total)(0.3, xs) == pytest.approx(np.sin(0.3 * xs).sum(), rel=1e-5)
    assert jax.grad(total)(0.3, xs) == pytest.approx((xs * np.cos(0.3 * xs)).sum(), rel=1e-4)


def test_a_kernel_runs_within_a_checked_shard_map():
    mesh, rows_of = jax.make_mesh((1,), ("envs",)), jax.P("envs")
    inner = jax.vmap(
        simd.kernel(lambda x, y: lax.fori_loop(0, 2, lambda _, z: z + jnp.sin(x[0]) / 2, y)),
        (0, None),
    )
    sharded = jax.shard_map(inner, mesh=mesh, in_specs=(rows_of, jax.P()), out_specs=rows_of)
    points = jax.device_put(POINTS, jax.NamedSharding(mesh, rows_of))
    np.testing.assert_allclose(jax.jit(sharded)(points, 2.0), np.sin(POINTS[:, 0]) + 2, atol=1e-6)


def test_only_a_relaxed_function_forgets_a_nan():
    def product(x):
        return np.eye(2, dtype=np.float32) @ x

    x = np.array([np.nan, 2], np.float32)
    assert np.isnan(simd.kernel(product)(x)).all()
    assert simd.kernel(lambda x: simd.relaxed(product)(x) + 1)(x)[1] == 3


OBSTACLES = {
    "the operation pure_callback": lambda x: jax.pure_callback(
        np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="expand_dims"
    ),
    "the operation debug_": lambda x: (jax.debug.print("{}", x[0]), x)[1],
    "values of type bfloat16": lambda x: x.astype(jnp.bfloat16).astype(x.dtype),
    "an array of 1,000,000 values": lambda x: jnp.sin(x * jnp.ones((1000, 1000, 1)))[0, 0],
    "a product of 64,000 terms": lambda x: jnp.linalg.matrix_power(jnp.tile(x, (40, 5)) / 99, 2)[0],
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_an_obstacle_is_named_and_xla_can_run_around_the_kernels_within(cause):
    def function(x):
        return OBSTACLES[cause](ROOTS(x, 1.0)["root"])

    assert cause in simd.obstacle(function, POINTS[0])
    with pytest.raises(simd.UnsupportedError, match=cause):
        simd.kernel(function)(POINTS[0])
    around = jax.jit(jax.vmap(simd.kernel(function, or_xla=True)))
    np.testing.assert_allclose(around(POINTS[:2]), jax.vmap(function)(POINTS[:2]), rtol=1e-6)
    assert "custom_call @simd_" in around.lower(POINTS[:2]).as_text()


def test_a_rule_that_goes_wrong_is_an_obstacle_and_no_overrun(monkeypatch):
    monkeypatch.setitem(scalarize._RULES, "neg", lambda graph, x: np.stack([x, x]))
    monkeypatch.setitem(scalarize._RULES, "abs", lambda graph, x, new_parameter: x)
    assert simd.obstacle(jnp.negative, 1.0) == "this use of the operation neg"
    assert simd.obstacle(jnp.abs, 1.0) == "this use of the operation abs"


def test_a_long_function_is_refused(monkeypatch):
    assert simd.obstacle(newton, POINTS[0], 1.0) is None
    monkeypatch.setattr("jaxenv.simd.graph.MOST_OPERATIONS", 1000)
    assert simd.obstacle(newton, POINTS[0], 1.0) == "more than 1,000 scalar operations"


def test_blocks_of_sixteen_lanes_give_the_same():
    """As with AVX-512, which LLVM splits up for a CPU without it."""

    class Wide(simd.Target):
        vector_bytes = 64

        def machine(self):
            return simd.Target.host().machine()

    wide, program = Wide(**vars(simd.Target.host())), random_program(random.Random(5), depth=3)
    numbers = np.random.default_rng(0).integers(-20, 20, (4 + ROWS, 37), np.int32)
    args = tuple(numbers[:4]), numbers[4:].T
    assert_same(jax.vmap(simd.kernel(program, target=wide))(*args), jax.vmap(program)(*args))


@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx2,+fma"), ("nehalem", "")])
def test_the_code_for_an_older_cpu_runs(cpu, features):
    host = simd.Target.host()
    if "+avx2" not in host.features:
        pytest.skip("needs AVX2")
    older = simd.kernel(newton, target=simd.Target(host.triple, cpu, features))
    np.testing.assert_allclose(
        jax.vmap(older, (0, None))(POINTS, 1.0)["root"], np.cbrt(POINTS), atol=1e-3
    )


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (simd.Target("arm64-apple-darwin", "apple-m1", ""), "fmla.4s"),
        (simd.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), ".4s"),
        (simd.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), "zmm"),
    ],
)
def test_the_code_for_other_cpus_compiles_to_their_vectors(target, register):
    def function(x, values, array):
        return newton(x, 2.0), random_program(random.Random(3), 2)(values, array)

    jaxpr = jax.make_jaxpr(function)(POINTS[0], (np.int32(0),) * 4, np.zeros(ROWS, np.int32))
    text = handler.module(emit.emit(scalarize.scalarize(jaxpr), target.vector_bytes))
    assert register in target.machine().emit_assembly(native.llvm.parse_assembly(text))


@pytest.mark.slow
def test_a_kernel_is_kept_on_disk_and_a_damaged_one_is_compiled_again(tmp_path):
    script = (
        "from jaxenv import simd; import sys; compile = simd.Target.compile\n"
        "simd.Target.compile = lambda *args: print('compiled') or compile(*args)\n"
        "print(simd.kernel(lambda x: x * 3)(2.0))"
    )
    settings = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}

    def run():
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=os.environ | settings, text=True).split()

    assert run() == ["compiled", "6.0"]
    (entry,) = (tmp_path / "simd").iterdir()
    whole = entry.read_bytes()
    assert run() == ["6.0"]
    entry.write_bytes(whole[:-99] + bytes(99))
    assert run() == ["compiled", "6.0"]
    assert entry.read_bytes() == whole


def test_the_compiler_imports_nothing_else_of_ours():
    for path in Path(simd.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxenv"):
                assert node.module.startswith("jaxenv.simd"), path.name
