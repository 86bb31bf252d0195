"""`jaxenv check`, and its diagnosis of models."""

from pathlib import Path

import mujoco
import pytest

import jaxenv
from jaxenv.cli import main
from jaxenv.core.env import layers_of
from jaxenv.physics import ENGINES
from jaxenv.physics.diagnosis import diagnose

MESH = '<asset><mesh name="ball" builtin="sphere" params="1"/></asset>'


def bodies(*geoms):
    placed = (f'<body pos="{i} 0 0"><freejoint/><geom {x}/></body>' for i, x in enumerate(geoms))
    return f"<worldbody>{''.join(placed)}</worldbody>"


CAN, CRATE = 'name="can" type="cylinder" size=".1 .1"', 'name="crate" type="box" size=".1 .1 .1"'
WHEEL = '<worldbody><body><joint/><geom size="1" contype="0" conaffinity="0"/></body></worldbody>'
FATAL = {
    '<option integrator="implicit"/>': "no integrator implicit. Choose euler or rk4 or implicit",
    '<option solver="PGS"/>': "no solver pgs",
    '<option><flag override="enable"/></option>': "no flag override",
    bodies(CAN, CRATE): "cannot collide a cylinder with a box (can, crate)",
    MESH + bodies(CRATE, 'type="mesh" mesh="ball"'): "cannot collide a box with a mesh",
    '<sensor><e_kinetic name="heat"/></sensor>': "no sensor of type e_kinetic (heat)",
}


def findings(xml, is_fatal):
    spec = mujoco.MjSpec.from_string(f"<mujoco>{xml}{WHEEL}</mujoco>")
    return [str(x) for x in diagnose(spec, ["mjx"]) if x.is_fatal == is_fatal]


@pytest.mark.parametrize("xml", FATAL, ids=FATAL.values())
def test_what_mjx_refuses_is_named(xml):
    (finding,) = findings(xml, is_fatal=True)
    assert FATAL[xml] in finding


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (bodies(*['size=".1"'] * 40), ["all 780 pairs", "780 contacts"]),
        (bodies(*['size=".1"'] * 4), []),
        ('<option integrator="RK4"/>', ["RK4"]),
    ],
)
def test_what_is_slow_on_mjx_is_named(xml, words):
    for word, finding in zip(words, findings(xml, is_fatal=False), strict=True):
        assert word in finding


def test_a_model_gets_all_its_faults_at_once(capsys):
    xml = f'<option solver="PGS"/>{bodies(CAN, CRATE)}<sensor><clock/></sensor>'
    Path("m.xml").write_text(f"<mujoco>{xml}</mujoco>")
    assert main(["check", "m.xml"]) == 1
    verdicts = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == [["mujoco", "CANNOT"]] + [["simd", "CANNOT"]] * 3 + [["mjx", "CANNOT"]] * 3

    Path("m.xml").write_text(f"<mujoco>{bodies(CAN, CRATE)}</mujoco>")
    assert main(["check", "m.xml"]) == 1
    assert "keep to --engine mujoco" in capsys.readouterr().err
    assert main(["check", "m.xml", "--engine", "mujoco"]) == 0


def test_a_model_that_only_simd_cannot_run_passes_unless_simd_is_asked_for(capsys):
    balls = bodies(*['size=".1" contype="0" conaffinity="0"'] * 14)
    Path("m.xml").write_text(f"<mujoco>{balls}</mujoco>")
    assert main(["check", "m.xml"]) == 0
    assert "simd    CANNOT  It takes up to 80 degrees of freedom, not 84" in capsys.readouterr().out
    assert main(["check", "m.xml", "--engine", "simd"]) == 1


@pytest.mark.usefixtures("quick_compiles")
def test_a_broken_contract_is_reported_among_what_holds(capsys):
    Path("same.py").write_text(
        "import jax, toys\nclass Same(toys.Puck):\n"
        "    def begin(self, key, persistent): return super().begin(jax.random.key(0), persistent)"
    )
    assert main(["check", "same.py:Same", "--engine", "mujoco"]) == 1
    printed = capsys.readouterr()
    (failure,) = (line for line in printed.out.splitlines() if " ok " not in line)
    assert "FAILS   Each episode draws a new start: Episodes repeat their start" in failure
    assert "breaks the contract" in printed.err


def test_a_built_in_task_has_nothing_to_report():
    assert diagnose(layers_of(jaxenv.make("go2-joystick")).engine.scene.spec, ENGINES) == []
