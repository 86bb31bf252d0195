"""What the dynamics in JAX are known to compute as MuJoCo does, or what has no bearing on them.

Anything else must keep MuJoCo's default, so a later MuJoCo's features are refused until they are
listed here. The names are those of `mujoco.MjSpec`.
"""

import mujoco

_ANY = "alt classname compiler frame group id info material name parent rgba signature userdata"

FIELDS = {
    kind: frozenset(f"{_ANY} {names}".split())
    for kind, names in {
        "option": """ccd_iterations ccd_tolerance cone density disableactuator disableflags
            enableflags fricmix gravity impratio integrator iterations jacobian ls_iterations
            ls_tolerance magnetic noslip_tolerance o_friction o_margin o_solimp o_solref
            sdf_initpoints sdf_iterations sleep_tolerance solmix solver timestep tolerance viscosity
            wind""",
        "body": """bodies cameras childclass explicitinertial frames fullinertia fuse geoms gravcomp
            ialt inertia ipos iquat joints lights mass mocap plugin pos quat simple sites sleep""",
        "joint": """actfrclimited actfrcrange actgravcomp align armature axis damping frictionloss
            limited margin pos range ref solimp_friction solimp_limit solref_friction solref_limit
            springdamper springref stiffness type""",
        "geom": """castshadow conaffinity condim contype density fitscale fluid_coefs
            fluid_ellipsoid friction fromto gap hfieldname margin mass meshname plugin pos priority
            quat size solimp solref type typeinertia""",
        "site": "fromto meshname pos quat size type",
        "pair": "condim friction gap geomname1 geomname2 margin solimp solref solreffriction",
        "equality": "active data name1 name2 objtype solimp solref type",
        "tendon": """actfrclimited actfrcrange armature damping frictionloss limited margin path
            range solimp_friction solimp_limit solref_friction solref_limit springlength stiffness
            tensionref width""",
        "actuator": """actdim actearly actlimited actrange armature biasprm biastype cranklength
            ctrllimited ctrlrange damping
            ctrlspec dynprm dyntype forcelimited forcerange gainprm gaintype gear inheritrange
            lengthrange plugin refsite slidersite target trntype type""",
        "sensor": """cutoff datatype dim intprm needstage noise objname objtype plugin refname
            reftype type""",
    }.items()
}

OPTIONS = {
    "integrator": (mujoco.mjtIntegrator, "euler rk4 implicitfast"),
    "solver": (mujoco.mjtSolver, "newton cg"),
    "cone": (mujoco.mjtCone, "pyramidal elliptic"),
    "fricmix": (mujoco.mjtFricMix, "max min geometric"),
    "solmix": (mujoco.mjtSolMix, "average series"),
}

FLAGS = {
    "disableflags": (
        mujoco.mjtDisableBit,
        """constraint equality frictionloss limit contact spring damper gravity clampctrl warmstart
        filterparent actuation refsafe sensor midphase eulerdamp autoreset nativeccd island
        multiccd""",
    ),
    "enableflags": (mujoco.mjtEnableBit, "energy fwdinv invdiscrete sleep"),
}

TYPES = {
    ("actuator", "actuator_biastype"): (mujoco.mjtBias, "none affine muscle"),
    ("actuator", "actuator_dyntype"): (mujoco.mjtDyn, "none integrator filter filterexact muscle"),
    ("actuator", "actuator_gaintype"): (mujoco.mjtGain, "fixed affine muscle"),
    ("actuator", "actuator_trntype"): (mujoco.mjtTrn, "joint jointinparent tendon site"),
    ("equality", "eq_type"): (mujoco.mjtEq, "connect weld joint tendon"),
    ("joint", "jnt_type"): (mujoco.mjtJoint, "free ball slide hinge"),
    ("tendon", "tendon_type"): (mujoco.mjtTendon, "fixed spatial"),
    ("sensor", "sensor_type"): (
        mujoco.mjtSensor,
        """touch accelerometer velocimeter gyro force torque magnetometer rangefinder camprojection
        jointpos jointvel tendonpos tendonvel actuatorpos actuatorvel actuatorfrc jointactfrc
        tendonactfrc ballquat ballangvel framepos framequat framexaxis frameyaxis framezaxis
        framelinvel frameangvel framelinacc frameangacc subtreecom subtreelinvel subtreeangmom
        contact clock""",
    ),
}

ABSENT = {"flexes": "nflex", "plugins": "nplugin"}
"""With the field of `MjModel` that counts them."""

MOST_ON_SIMD = {
    "degrees of freedom": ("nv", 80),
    "degrees of freedom in a chain or in contact": (None, 56),
    "bodies": ("nbody", 100),
    "values of sensors": ("nsensordata", 2000),
    "capstan friction": ("ncap", 0),
}
