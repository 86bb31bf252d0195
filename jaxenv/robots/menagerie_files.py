"""Model files of MuJoCo Menagerie, by their names there."""

from pathlib import Path

from jaxenv._util.extras import needing


def menagerie(name: str, entry: str | None = None, *, download: bool = False) -> Path:
    """The path of a Menagerie model's file, for `from_mjcf` or `arm_from_mjcf`.

    It needs the `menagerie` extra. The model must be in that package's cache, or in the checkout
    that `MENAGERIE_ROOT` names, unless `download` is true.

    Args:
        name: the model's folder in Menagerie, such as "unitree_h1".
        entry: one of its files, without the suffix; by default the robot without a scene.
        download: whether to fetch the model if it is not there.
    """
    with needing("menagerie", "Menagerie"):
        import mujoco_menagerie

    cache = mujoco_menagerie.Cache()
    offline = "Offline, set MENAGERIE_ROOT to a checkout of mujoco_menagerie."
    try:
        robot = mujoco_menagerie.get(name)
        file = robot.entry(entry or robot.default_model).file
        if not (download or cache.root or cache.is_cached(robot)):
            raise FileNotFoundError(f"{name} is not on this machine: give download=True. {offline}")
        return Path(robot.path(cache), file)
    except mujoco_menagerie.DownloadError as error:
        raise ConnectionError(f"Cannot download {name}: {error}. {offline}") from error
    except mujoco_menagerie.MenagerieError as error:
        raise ValueError(str(error)) from error
