"""Seeded random MJCF models, over all that `mjx` and `simd` accept."""

import itertools
import xml.etree.ElementTree as ET

import mujoco
import numpy as np

from jaxenv.physics.mjx.colliders import KNOWN

SOLIDS = ("sphere", "capsule", "box", "cylinder", "ellipsoid", "mesh")
FRAMES = "framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel"
FLAGS = """constraint equality frictionloss limit contact spring damper gravity clampctrl warmstart
    filterparent actuation refsafe sensor midphase eulerdamp island"""
MESHES = (
    {"builtin": "cone", "params": "9 .6"},
    {"builtin": "supertorus", "params": "5 .4 1 1"},
    {"builtin": "sphere", "params": "1"},
    {"vertex": "-1 -1 -1 1 -1 -.5 0 1 -1 .2 0 1 .9 .8 0"},
)


def random_model(seed):
    """The text of a model that MuJoCo compiles."""
    for attempt in itertools.count():
        xml = Draft(np.random.default_rng([seed, attempt])).text()
        try:
            mujoco.MjModel.from_xml_string(xml)
        except ValueError:
            continue
        return xml


class Draft:
    def __init__(self, rng):
        self.rng, self.root, self.beside = rng, ET.Element("mujoco"), {}
        self.named = {
            x: {} for x in ("body", "joint", "geom", "site", "camera", "tendon", "actuator")
        }
        self.add(self.root, "compiler", angle="radian")
        self.options()
        self.assets()
        world = self.add(self.root, "worldbody")
        self.scenery(world)
        parents = [world]
        for _ in range(rng.integers(1, 6)):
            parent = world if self.chance(0.3) else self.pick(parents[-2:])
            parents.append(self.body(parent, parent is world))
        self.contacts()
        for section, part, most in (
            *(("tendon", self.tendon, 2), ("equality", self.equality, 2)),
            *(("actuator", self.actuator, 4), ("sensor", self.sensor, 9)),
        ):
            parent = self.add(self.root, section)
            for _ in range(rng.integers(most + 1)):
                part(parent)

    def text(self):
        ET.indent(self.root)
        return ET.tostring(self.root, encoding="unicode")

    def add(self, parent, tag, kind=None, **attributes):
        element = ET.SubElement(parent, tag)
        if kind:
            element.set("name", name := f"{kind}{len(self.named[kind])}")
            self.named[kind][name] = element
        for key, value in attributes.items():
            if value is not None:
                words = (
                    f"{x:.4g}" if isinstance(x, float) else str(x) for x in np.ravel(value).tolist()
                )
                element.set(key, " ".join(words).replace("True", "true").replace("False", "false"))
        return element

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, choices):
        choices = choices.split() if isinstance(choices, str) else list(choices)
        return choices[self.rng.integers(len(choices))] if choices else "missing"

    def some(self, share, **attributes):
        return {key: value for key, value in attributes.items() if self.chance(share)}

    def between(self, low, high, size=None):
        return self.rng.uniform(low, high, size)

    def span(self, size):
        return [-self.between(0.1, 1) * size, self.between(0.1, 1) * size]

    def terms(self, size):
        """A linear law, or a polynomial one."""
        return self.between(0, size, 3 if self.chance(0.4) else 1)

    def frame(self, reach):
        return {"pos": self.between(-reach, reach, 3), "quat": self.rng.normal(size=4)}

    def softness(self, suffix=""):
        ref = [self.between(0.002, 0.1), self.between(0.5, 1.5)]
        ref = [-self.between(100, 2000), -self.between(10, 80)] if self.chance(0.3) else ref
        imp = [*np.sort(self.between(0.3, 0.99, 2)), *self.between((0.001, 0.2, 1), (0.05, 0.8, 3))]
        return self.some(0.3, **{f"solref{suffix}": ref, f"solimp{suffix}": imp})

    def joints(self, *types):
        return [k for k, x in self.named["joint"].items() if x.get("type") in types]

    def options(self):
        option = self.add(
            self.root,
            "option",
            integrator=self.pick("Euler implicitfast implicitfast RK4"),
            timestep=self.between(0.001, 0.005),
            **self.some(0.4, cone="elliptic", impratio=self.between(1, 10)),
            **self.some(0.15, density=self.between(1, 200), viscosity=self.between(0, 0.5)),
            **self.some(0.2, wind=self.between(-1, 1, 3), gravity=self.between(-9, 9, 3)),
            **self.some(0.2, fricmix=self.pick("min geometric"), solmix="series"),
            **self.some(0.2, actuatorgroupdisable=1, magnetic=self.between(-1, 1, 3)),
        )
        self.add(option, "flag", **self.some(0.04, **dict.fromkeys(FLAGS.split(), "disable")))

    def assets(self):
        assets = self.add(self.root, "asset")
        scale = self.between(0.06, 0.1, 3)
        self.add(assets, "mesh", name="mesh", scale=scale, **self.pick(MESHES))
        size, heights = (
            [*self.between(0.7, 0.9, 2), self.between(0.01, 0.1), 0.3],
            self.rng.random(56),
        )
        self.add(assets, "hfield", name="field", nrow=7, ncol=8, size=size, elevation=heights)

    def scenery(self, world):
        ground = self.pick("plane plane hfield")
        place = {"pos": [0, 0, -0.1], "euler": self.between(-0.2, 0.2, 3)}
        shape = {"size": [1, 2, 1]} if ground == "plane" else {"hfield": "field"}
        self.add(world, "geom", "geom", type=ground, **place, **shape, **self.surface())
        self.fittings(world, self.rng.integers(2), 0.3)
        if self.chance(0.2):
            self.fittings(self.add(world, "body", "body", mocap=True, **self.frame(0.2)), 1, 0.05)

    def body(self, parent, is_root):
        is_simple = is_root and self.chance(0.25)  # MuJoCo has shortcuts for these
        frame = self.frame(0.12) | self.some(0.15, gravcomp=self.between(0, 1.5))
        body = self.add(parent, "body", "body", **frame)
        kinds = (
            ["free"] * 6 * is_root + ["hinge"] * 3 + ["ball", "slide", "hinge slide", "slide ball"]
        )
        for kind in self.pick(kinds + [""] * (not is_root)).split():
            self.joint(body, kind, is_simple)
        inertia = {"mass": self.between(0.3, 3), "diaginertia": self.between(0.006, 0.011, 3)}
        self.add(
            body, "inertial", **({"pos": [0, 0, 0]} if is_simple else self.frame(0.05)), **inertia
        )
        self.fittings(body, self.rng.integers(1, 3), 0.05)
        return body

    def joint(self, body, kind, is_simple):
        values = self.some(0.3, stiffness=self.terms(5), damping=self.terms(0.3), armature=0.02)
        values |= self.some(0.2, frictionloss=self.between(0, 0.3), actuatorgravcomp=True)
        values |= self.softness("friction") | self.softness("limit")
        if kind != "free":
            limits = [0, 0.6] if kind == "ball" else self.span(0.2 if kind == "slide" else 1)
            values |= self.some(0.4, range=limits, margin=self.between(0, 0.02))
            values |= {} if is_simple else {"pos": self.between(-0.05, 0.05, 3)}
        if kind in ("hinge", "slide"):
            values |= self.some(0.25, ref=0.05, springref=-0.1, actuatorfrcrange=self.span(1))
            values["axis"] = [0, 0, 1] if is_simple else self.rng.normal(size=3)
        self.add(body, "joint", "joint", type=kind, **values)

    def surface(self):
        values = self.some(
            0.3, condim=self.pick([1, 4, 6]), friction=self.between(0.01, (1.5, 0.1, 0.1))
        )
        return values | self.some(0.15, priority=1, margin=0.01, gap=0.01) | self.softness()

    def shape(self, kind):
        return {"mesh": "mesh"} if kind == "mesh" else {"size": self.between(0.04, 0.09, 3)}

    def fittings(self, body, geoms, reach):
        for _ in range(geoms):
            kind = self.pick([*SOLIDS[:3], *SOLIDS])
            values = self.shape(kind) | self.frame(reach) | self.some(0.1, rgba=[1, 1, 1, 0])
            geom = self.add(body, "geom", "geom", type=kind, **values, **self.surface())
            self.beside[geom.get("name")] = f"site{len(self.named['site'])}"
        kind = self.pick(SOLIDS)
        self.add(body, "site", "site", type=kind, **self.shape(kind), **self.frame(0.1))
        lens = {
            "sensorsize": [0.02, 0.03],
            "focal": self.between(0.01, 0.03, 2),
            "principal": [1e-3, 2e-3],
        }
        lens = self.pick([lens, *[{}] * 5, *[{"projection": "orthographic", "fovy": 0.3}] * 2])
        mode = self.pick("fixed fixed track trackcom targetbody targetbodycom")
        aim = {"mode": mode, "target": "body0" if "target" in mode else None}
        self.add(body, "camera", "camera", resolution=[3, 2], **lens, **aim, **self.frame(0.3))

    def contacts(self):
        """Each geom gets a bit of its own, and meets those of the shapes that it can."""
        geoms, section = list(self.named["geom"].values()), self.add(self.root, "contact")
        types = [getattr(mujoco.mjtGeom, f"mjGEOM_{x.get('type').upper()}").value for x in geoms]
        for i, geom in enumerate(geoms):
            others = [j for j in range(i) if tuple(sorted((types[i], types[j]))) in KNOWN]
            geom.set("contype", str(1 << i))
            geom.set("conaffinity", str(sum(1 << j for j in others if self.chance(0.8))))
            if others and self.chance(0.08):
                values = self.some(0.5, friction=self.between(0.01, 1, 5), solreffriction=[0.05, 1])
                values |= self.some(0.4, condim=self.pick([1, 4, 6]), margin=0.01, gap=0.01)
                pair = {"geom1": geom.get("name"), "geom2": f"geom{self.pick(others)}"}
                self.add(section, "pair", **pair, **values, **self.softness())
        if self.chance(0.1):
            self.add(
                section, "exclude", **{f"body{i}": self.pick(self.named["body"]) for i in (1, 2)}
            )

    def tendon(self, section):
        values = self.some(0.4, stiffness=self.terms(20), damping=self.terms(2))
        values |= self.some(0.25, frictionloss=0.2, armature=0.1, actuatorfrcrange=self.span(1))
        values |= self.some(0.3, range=[0.05, 0.25], margin=0.01) | self.softness("limit")
        values |= self.some(0.4, springlength=self.pick([[0.1], [0.1, 0.2], [0, 0.1]]))
        if (joints := self.joints("hinge", "slide")) and self.chance(0.4):
            tendon = self.add(section, "fixed", "tendon", **values)
            for joint in self.rng.permutation(joints)[:3]:
                self.add(tendon, "joint", joint=joint, coef=self.between(-1, 1))
            return
        tendon = self.add(section, "spatial", "tendon", **values)
        round_ones = [
            k for k, x in self.named["geom"].items() if x.get("type") in ("sphere", "cylinder")
        ]
        for branch in range(1 + self.chance(0.2)):
            if branch:
                self.add(tendon, "pulley", divisor=2)
            for i, site in enumerate(self.rng.permutation(list(self.named["site"]))[:3]):
                if i and round_ones and "armature" not in values and self.chance(0.4):
                    geom = self.pick(round_ones)
                    side = self.some(0.5, sidesite=self.beside[geom])
                    self.add(tendon, "geom", geom=geom, **side)
                self.add(tendon, "site", site=site)

    def equality(self, section):
        kind = self.pick("connect weld joint tendon")
        values = {"solref": [self.between(0.05, 0.4), 1], **self.some(0.1, active=False)}
        part = kind if kind in ("joint", "tendon") else self.pick("body site")
        names = self.joints("hinge", "slide") if part == "joint" else list(self.named[part])
        for i, name in enumerate(
            self.rng.permutation(names)[: 1 + (part == "site" or self.chance(0.6))]
        ):
            values[f"{part}{i + 1}"] = name
        if part == kind:
            values["polycoef"] = self.between(-0.5, 0.5, 5)
        values |= {"anchor": self.between(-0.1, 0.1, 3)} if part == "body" else {}
        values |= self.some(0.5 * (kind == "weld"), torquescale=0.2)
        if names:
            self.add(section, kind, **values)

    def actuator(self, section):
        part = self.pick(
            ["joint", "joint", "jointinparent", "site"] + ["tendon"] * bool(self.named["tendon"])
        )
        values = {part: self.pick(self.named[part.removesuffix("inparent")])}
        values |= self.some(0.6, gear=self.between(-1.5, 1.5, 6), ctrlrange=self.span(1))
        values |= self.some(0.3, forcerange=self.span(2), group=1)
        if part == "site":
            values |= self.some(0.5, refsite=self.pick(self.named["site"]))
        else:
            values |= self.some(0.2, armature=0.02, damping=self.terms(0.2))
        gains = {"kp": self.between(1, 20), "kv": self.between(0, 1)}
        kind, own = self.pick(
            [
                ("motor", {}),
                ("position", gains | self.some(0.4, timeconst=0.02)),
                ("velocity", {"kv": gains["kv"]}),
                ("intvelocity", gains | {"actrange": self.span(0.5)}),
                ("damper", {"kv": gains["kv"], "ctrlrange": [0, 1]}),
                ("cylinder", {"timeconst": 0.05, "area": 2, "bias": [0.1, -1, -0.2]}),
                (
                    "muscle",
                    {"lengthrange": [-1, 1], "scale": 20, **self.some(0.4, force=3, tausmooth=0.3)},
                ),
                *[("general", self.general())] * 2,
            ]
        )
        self.add(section, kind, "actuator", **values | own)

    def general(self):
        values = {f"{x}type": "affine" for x in ("gain", "bias")}
        values |= {f"{x}prm": self.between(-1, (1, 0.5, 0)) for x in ("gain", "bias")}
        if self.chance(0.8):
            values |= {"dyntype": self.pick("integrator filter filterexact"), "dynprm": 0.02}
            values |= self.some(0.5, actearly=True, actrange=self.span(0.5))
        return values

    def sensor(self, section):
        def part(kind):
            return self.pick(self.named[kind.removeprefix("x")])

        def frame(role):
            kind = self.pick("body xbody geom site camera")
            return {f"{role}type": kind, f"{role}name": part(kind)}

        def fields(names):
            return [x for x in names.split() if self.chance(0.5)] or None

        def side(i):
            kind = self.pick(["geom", "body", "subtree", "", *["site"] * (i == 1)])
            key = "site" if kind == "site" else f"{kind}{i}"
            return {key: part(kind.replace("subtree", "body"))} if kind else {}

        reduce = self.pick("none mindist mindist maxforce netforce")
        data = {"none": "found", "maxforce": "found force torque"}.get(
            reduce,
            "found force torque dist pos normal tangent" + " linvel angvel" * (reduce == "mindist"),
        )
        contact = (
            side(1) | side(2) | {"reduce": reduce, "data": fields(data), "num": self.pick([1, 3])}
        )
        eye, ray = self.pick("site site camera"), fields("dist dir origin point normal depth")
        choices = [
            ("accelerometer velocimeter gyro force torque magnetometer", {"site": part("site")}),
            ("touch", {"site": part("site")}),
            (FRAMES, frame("obj") | (frame("ref") if self.chance(0.5) else {})),
            ("framelinacc frameangacc", frame("obj")),
            ("subtreecom subtreelinvel subtreeangmom", {"body": part("body")}),
            (
                "jointpos jointvel jointactuatorfrc",
                {"joint": self.pick(self.joints("hinge", "slide"))},
            ),
            ("ballquat ballangvel", {"joint": self.pick(self.joints("ball"))}),
            ("tendonpos tendonvel tendonactuatorfrc", {"tendon": part("tendon")}),
            ("actuatorpos actuatorvel actuatorfrc", {"actuator": part("actuator")}),
            ("camprojection", {"site": part("site"), "camera": part("camera")}),
            ("rangefinder", {eye: part(eye), "data": ray}),
            *[("contact", contact)] * 2,
        ]
        kinds, values = self.pick(x for x in choices if "missing" not in map(str, x[1].values()))
        kind = self.pick(kinds)
        has_cutoff = not kind.endswith(("axis", "quat")) and self.chance(0.15)
        self.add(section, kind, **values, cutoff=0.3 if has_cutoff else None)
