"""Scenes, readings and the engines that step them."""

from jaxenv.physics.choice import make_engine
from jaxenv.physics.engine import ENGINES, Engine
from jaxenv.physics.readings import Reading
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics

__all__ = ["ENGINES", "Engine", "Physics", "Reading", "Scene", "make_engine"]
