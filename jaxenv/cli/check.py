"""The report of `jaxenv check`."""

from collections.abc import Sequence
from pathlib import Path

import mujoco

from jaxenv.cli.speedups import simplifications
from jaxenv.cli.task_files import task_if_in_file
from jaxenv.core.env import Env, layers_of, obstacle_to_one_kernel
from jaxenv.core.registry import make
from jaxenv.physics.diagnosis import diagnose
from jaxenv.physics.engine import ENGINES, default_platform
from jaxenv.testing.contract import outcomes

_MODEL_SUFFIXES = (".xml", ".mjcf", ".urdf")


def report(source: str, only: str | None) -> None:
    """Prints what holds and what does not, and raises if anything does not."""
    usual = [name for name in ENGINES if name != "simd" or default_platform() == "cpu"]
    engines = [only] if only else usual
    if source.lower().endswith(_MODEL_SUFFIXES):
        fit, faults = _fit_engines(_read_model(source), engines), 0
    else:
        env = make(task_if_in_file(source) or source, engine="mujoco")
        fit, faults = _fit_engines(layers_of(env).engine.scene.spec, engines), 0
        if "simd" in fit:
            _report_kernel(env.replace(engine="simd"))
        for verdict, text in simplifications(env):
            _line("speed", verdict, text)
        for engine, claim, fault in outcomes(env, fit):
            faults += fault is not None
            _line(engine, "FAILS" if fault else "ok", f"{claim}: {fault}" if fault else claim)
    # Where `simd` cannot run a model, "auto" takes `mujoco`, and nothing is amiss.
    if unfit := [name for name in engines if name not in fit and (only or name != "simd")]:
        instead = f", or keep to --engine {fit[0]}" if fit else ""
        raise ValueError(f"{source} cannot run on {' or '.join(unfit)}. Fix it{instead}.")
    if faults:
        raise ValueError(f"{source} breaks the contract: see the lines marked FAILS.")


def _read_model(path: str) -> mujoco.MjSpec:
    if not (file := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {path!r}.")
    try:
        spec = mujoco.MjSpec.from_file(str(file))
        spec.compile()
    except ValueError as error:
        raise ValueError(f"MuJoCo cannot read {path}: {error}") from error
    return spec


def _report_kernel(env: Env) -> None:
    if cause := obstacle_to_one_kernel(env):
        _line("simd", "slow", f"Only the physics is a kernel, since the hooks hold {cause}.")
    else:
        _line("simd", "ok", "The whole step is one kernel")


def _fit_engines(spec: mujoco.MjSpec, engines: Sequence[str]) -> list[str]:
    findings, fit = diagnose(spec, engines), []
    for engine in engines:
        own = [finding for finding in findings if finding.engine == engine]
        if not any(finding.is_fatal for finding in own):
            fit.append(engine)
            _line(engine, "ok", "It can run the model")
        for finding in own:
            _line(engine, finding.verdict, str(finding))
    return fit


def _line(engine: str, verdict: str, text: str) -> None:
    print(f"{engine:<7} {verdict:<7} {text}", flush=True)
