"""Each of the compiler's rules against XLA."""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jaxenv import simd
from jaxenv.simd import scalarize

ENVS = 203  # no multiple of a vector's width
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 0.5, -2.5, 3.5]


def floats(rng, *shape):
    values = rng.normal(size=(ENVS, *shape)) * 10 ** rng.uniform(-3, 2, (ENVS, *shape))
    is_special = rng.random(values.shape) < 0.3 / max(np.prod(shape), 1) ** 0.5
    return jnp.asarray(np.where(is_special, rng.choice(SPECIAL, values.shape), values), float)


def whole(rng, *shape):
    """Floats whose sums are exact in any order."""
    return jnp.clip(jnp.round(floats(rng, *shape)), -9, 9).at[:3].multiply(jnp.inf)


def integers(dtype, rng, *shape):
    limits, size = np.iinfo(dtype), (ENVS, *shape)
    edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 8, 31, 32, 33], dtype)
    edges = np.append(edges, ~edges)
    spread = rng.integers(limits.min, limits.max, size, dtype)
    return jnp.asarray(np.where(rng.random(size) < 0.6, rng.choice(edges, size), spread))


def indices(rng, *shape):
    near = rng.integers(-14, 14, (ENVS, *shape))
    return jnp.where(rng.random(near.shape) < 0.1, integers(np.int32, rng, *shape), near)


def flags(rng, *shape):
    return jnp.asarray(rng.random((ENVS, *shape)) < 0.5)


def keys(rng, *shape):
    return jax.random.split(jax.random.key(rng.integers(99)), (ENVS, *shape))


def each(*functions):
    return lambda *args: {f"{i} {f.__name__}": f(*args) for i, f in enumerate(functions)}


doubled = jax.custom_vjp(lambda x: 2 * x)
doubled.defvjp(lambda x: (2 * x, None), lambda _, change: (2 * change,))
halved = jax.custom_batching.sequential_vmap(lambda x: x / 2)
TABLE = np.arange(60.0).reshape(12, 5) ** 1.5
MODES = ("clip", "fill", "drop", None)
ON_INTEGERS = each(
    *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, jnp.floor_divide, jnp.mod),
    *(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.lt, lax.le, lax.gt, lax.ge, lax.eq),
    *(lax.ne, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
    lambda x, _: (-x, ~x, jnp.abs(x), jnp.sign(x), x**3, x // 3, x % 5, x * 0, x & 0, x >> 2),
    lambda x, _: [x.astype(to) for to in (float, bool, np.int8, np.uint16, np.int32, np.uint32)],
)
CASES = {
    "arithmetic": (
        each(
            *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, lax.atan2, lax.pow),
            *(lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne, lambda x, y: lax.clamp(-1.0, x, y)),
            lambda x, y: lax.nextafter(x + 1e-3, y),
            lambda x, y: jax.jvp(lambda x: x + x, (x,), (y,)),
            lambda x, y: jax.grad(lambda x: x * y + jnp.abs(x))(x),
        ),
        [(floats,), (floats,)],
    ),
    "constants": (
        lambda x: (
            *(x * 0, x * 1, x * -1, x + 0, 0 - x, x - x, x / 1, 0 / x, x**2.0, x**0.0, x**-3),
            *(jnp.minimum(x, jnp.inf), jnp.maximum(0, x), x < jnp.inf, jnp.minimum(x, jnp.nan)),
            1 / (0 - x),
            x + jnp.sin(2.0) * jnp.exp(0.5) + jnp.int32(-7) // 2 + lax.div(-7, 2) + lax.rem(-7, 2),
        ),
        [(floats,)],
    ),
    "functions": (
        each(
            *(lax.neg, lax.abs, lax.sign, lax.sqrt, lax.rsqrt, lax.cbrt, lax.square, lax.floor),
            *(lax.ceil, lax.round, jnp.round, lax.is_finite, lax.sin, lax.cos, lax.tan, lax.asin),
            *(lax.acos, lax.atan, lax.tanh, lax.asinh, lax.acosh, lax.atanh, lax.exp, lax.log),
            *(lax.log1p, jnp.log2, lax.logistic, lax.erf, lax.erf_inv, jax.nn.softplus),
            *(jax.nn.relu, lax.stop_gradient, jnp.copy, jax.checkpoint(jnp.sin)),
            lambda x: each(lax.sinh, lax.cosh, lax.exp2, lax.expm1, lax.erfc)(x / 64),
            lambda x: (jnp.sin(x * 1e4), jnp.cos(x * 1e4), jnp.log(x * 1e30), jnp.log(x * 1e-25)),
        ),
        [(floats,)],
    ),
    "casts": (
        lambda x: (
            [
                (x * scale).astype(to)
                for to in (int, np.uint32, np.int8, bool)
                for scale in (1, 2**25)
            ],
            lax.bitcast_convert_type(x.astype(np.float32), np.int32),
        ),
        [(floats,)],
    ),
    **{
        f"{dtype.__name__}": (ON_INTEGERS, [(functools.partial(integers, dtype),)] * 2)
        for dtype in (np.int32, np.uint32, np.int8, np.uint16)
    },
    "flags": (
        lambda p, q, i: (
            *(p & q, p | q, p ^ q, ~p, p == q, p < q, jnp.maximum(p, q), p.astype(float), p @ q),
            *(p.all(), p.any(), p.sum(), p.argmax(), jnp.logical_xor.reduce(p), p[i], p | True),
            lax.select_n(jnp.clip(i, 0, 2), 1.0, 5.0, 2.0),
            p.at[i].set(q[0]),
        ),
        [(flags, 9), (flags, 9), (indices,)],
    ),
    "shapes": (
        lambda x: (
            *(
                x.T,
                x.reshape(2, 6),
                x[::-1, 1::2],
                x[1],
                jnp.tile(x, (2, 1)),
                jnp.unstack(x, axis=1),
            ),
            *(jnp.stack([x, -x], 1), jnp.vstack([x, TABLE[:2, :4]]), jnp.split(x, [1, 3], 1)),
            lax.pad(x, x[0, 0], [(1, -1, 0), (-1, 2, 1)]),
            lax.reshape(x, (6, 2), dimensions=(1, 0)),
            jnp.broadcast_to(x[:, None], (3, 2, 4)) + jnp.arange(4) + jnp.eye(2, 4),
            lax.optimization_barrier((x[0], x[1])),
            *(x[:0].sum(0), x[:0].max(initial=0.0), x[:0].astype(int).min(initial=7)),
        ),
        [(floats, 3, 4)],
    ),
    "reductions": (
        lambda x, y: (
            *(x.sum(), x.sum(0), x.prod(1), x.max(1), x.min((0, 1)), x.argmax(1), x.argmin(0)),
            *(x.cumsum(1), lax.cumprod(x, 0, reverse=True), lax.cummax(x, 1), lax.cummin(x, 0)),
            *(x @ y, jnp.einsum("ij,ji->i", x, y), x @ np.eye(4), x[0] @ y[:, 0]),
            *(jnp.sort(x), jnp.argsort(x, 0), lax.sort((x[0], x[1], x[2]), num_keys=2)),
            lax.top_k(jnp.nan_to_num(x) + 0.5, 2),
        ),
        [(whole, 3, 4), (whole, 4, 3)],
    ),
    "reads": (
        lambda x, i: (
            *(x[i[0]], x[i], x[:, i], x[i, i[::-1]], x[:3][i], x[np.array([1, 40, -2])]),
            *(jnp.asarray(TABLE)[i], jnp.asarray(TABLE)[i[0], i[1]], x[i[0].astype(np.uint8)]),
            [x.at[i, i[::-1] // 3].get(mode=mode, fill_value=7) for mode in MODES],
            lax.dynamic_slice(x, (i[0], i[1]), (3, 2)),
            jnp.take_along_axis(x[:3], i[:, None], 1),
        ),
        [(floats, 12, 5), (indices, 3)],
    ),
    "writes": (
        lambda x, i: (
            [x.at[i[0]].set(x[0], mode=mode) for mode in MODES],
            *(x.at[i].add(x[:3]), x.at[i, 1].multiply(2.0), x.at[:, i].min(0.0), x.at[i].max(x[0])),
            *(x.at[i].subtract(1.0), x[:4].at[i].add(1.0), x.at[i[0], i[1]].set(3.0)[i[0]]),
            *(
                x.at[np.array([1, 40])].set(2.0),
                jnp.insert(x[0], 0, 1.0),
                x.at[i[0]].apply(jnp.abs),
            ),
            lax.dynamic_update_slice(x, -x[:2, :3], (i[0], i[1])),
            lax.dynamic_update_slice(x, -x[:2], (i[0], i[0] * 0)),
            lax.dynamic_update_slice(lax.empty((9,), x.dtype), x[:9, 0], (i[0],)),
            jax.vmap(lambda row, j: row.at[j].set(1.0))(x[:3], i),
        ),
        [(whole, 12, 5), (indices, 3)],
    ),
    "random": (
        lambda key, i: (
            *(jax.random.uniform(key[0], (3,)), jax.random.randint(key[1], (2,), -3, 9)),
            *(lax.erf(jax.random.normal(key[0], (5,))), jax.random.bernoulli(key[i % 3], 0.3)),
            jax.random.key_data(jax.random.fold_in(jax.random.key(i), i)),
            jax.random.key_data(jax.vmap(jax.random.split)(key).reshape(6)[::-1]),
            jax.random.permutation(jax.random.wrap_key_data(jax.random.key_data(key[2])), 6),
            *(key[0] == key[i % 3], key != key[i % 3]),
            jax.random.key_data(jnp.where(jnp.arange(2) == i % 2, key[:2], key[1:])),
            jax.random.bits(jnp.where(i > 0, key[0], jax.random.key(4)), (3,), np.uint8),
        ),
        [(keys, 3), (indices,)],
    ),
    "calls": (
        lambda x, key: (
            *(checkpoint_name(x, "x"), halved(x), doubled(x), lax.reduce_min(x[None], (0,))),
            *(jax.device_put(x), jax.random.key_data(jax.random.clone(key))),
            lax.reduce_xor(jnp.array([x > 0, x > 1]), (0,)),
            simd.kernel(jnp.abs)(x),
        ),
        [(floats,), (keys,)],
    ),
    "control": (
        lambda x, i: (
            lax.cond(i > 0, lambda: jnp.sin(x), lambda: x),
            lax.switch(i, [lambda x: x + 1, lambda x: -x, lambda x: x[::-1]], x),
            lax.while_loop(
                lambda c: c[0] < jnp.minimum(i, 9),
                lambda c: (c[0] + 1, c[2], c[1] + 1),
                (0, x[0], x[1]),
            ),
            lax.scan(lambda c, row: (c + row, (c, row > 0)), 0.0, x, reverse=True),
            lax.scan(lambda c, row: (c + row, c), 0.0, x, unroll=True),
            lax.fori_loop(0, jnp.minimum(i, 9), lambda j, x: x.at[j].set(x[j - 1] + x[j]), x),
            lax.platform_dependent(x, cpu=jnp.negative, default=jnp.abs),
        ),
        [(whole, 8), (indices,)],
    ),
}


def arguments(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return [make(rng, *shape) for make, *shape in CASES[name][1]]


def operations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        for inner in jax.extend.core.jaxprs_in_params(eqn.params):
            yield from operations(inner)


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="later versions wrap some operations")
def test_the_cases_reach_every_rule():
    traced = (jax.make_jaxpr(CASES[x][0])(*(y[0] for y in arguments(x))) for x in CASES)
    reached = {name for closed in traced for name in operations(closed.jaxpr)}
    within_random, in_later_jax = {"iota_2x32_shape", "threefry2x32"}, {"log2", "one_minus_square"}
    assert set(scalarize._RULES) - reached == {*within_random, *in_later_jax, "pvary"}


def assert_agrees(function, args, **options):
    found = jax.vmap(simd.kernel(function, **options))(*args)
    expected = jax.jit(jax.vmap(function))(*args)

    def compare(path, x, y):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        tolerance = {"float32": 2e-6, "float64": 1e-13}.get(x.dtype.name, 0)
        label = jax.tree_util.keystr(path)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance / 16, err_msg=label)

    jax.tree.map_with_path(compare, found, expected)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_xla(name, bits):
    with jax.enable_x64(bits == 64):
        assert_agrees(CASES[name][0], arguments(name))
