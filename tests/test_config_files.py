"""Config files, as people save them."""

import json
import tomllib
from pathlib import Path

import pytest
from toys import assert_same, decode

import jaxenv
from jaxenv.cli import main
from jaxenv.training import algorithm_config, env_config, run_config
from jaxenv.training.plan import Plan
from jaxenv.training.train import describe

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
TEXTS = {
    ".toml": """# réglages
task = "cartpole-classic"
total_steps = {count}
algorithm = {{ name = "grpo", learning_rate = 1e-4, hidden = [8, 8] }}
schedules.weights.alive = [[0, 1], [{count}, 2.5]]
[eval_video]
camera = {{ eye = [0, -3, 1] }}
""",
    ".yaml": """# réglages
task: cartpole-classic
total_steps: {count}
algorithm:
  name: grpo
  learning_rate: 1e-4
  hidden: [8, 8]
schedules: {{weights: {{alive: [[0, 1], [{count}, 2.5]]}}}}
options:
eval_video:
  camera: {{eye: [0, -3, 1]}}
""",
    ".json": """{{"task": "cartpole-classic", "total_steps": {count}, "out": "a_1_000",
\t"algorithm": {{"name": "grpo", "learning_rate": 1e-4, "hidden": [8, 8]}},
\t"schedules": {{"weights": {{"alive": [[0, 1], [{count}, 2.5]]}}}},
\t"eval_video": {{"camera": {{"eye": [0, -3, 1]}}}}}}
""",
}


ALIASES = "a0: &a0 [1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]\n" for i in range(9)
)


def plan_of(path):
    config = run_config.read_file(Path(path))
    algorithm = algorithm_config.from_config(config)
    return Plan(env_config.make_env(config, None), algorithm, **run_config.train_arguments(config))


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize(
    ("count", "encoding", "newline"),
    [("2_000_000", "utf-8-sig", "\r\n"), ("2e6", "utf-8", "\n"), ("2.0E+6", "utf-8", "\r\n")],
)
def test_every_format_and_spelling_gives_the_same_settings(suffix, count, encoding, newline):
    path = Path(f"config{suffix}")
    path.write_text(TEXTS[suffix].format(count=count), encoding=encoding, newline=newline)
    plan = plan_of(path)
    assert plan.settings.total_steps == 2_000_000
    assert (plan.algorithm.learning_rate, plan.algorithm.hidden) == (1e-4, (8, 8))
    assert plan.schedules.env_at(10**6).task.weights["alive"] == 1.75
    assert plan.eval_video.options["camera"] == jaxenv.Camera(eye=(0, -3, 1))
    assert run_config.read_file(path).get("out", "a_1_000") == "a_1_000"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "total_step: 5", "Did you mean 'total_steps'"),
        ("a.yaml", "algorithm: {name: grpo, groupsize: 4}", "Did you mean 'group_size'"),
        ("a.yaml", "algorithm: grop", "Did you mean 'grpo'"),
        ("a.yaml", "options: {fall_angel: 1}", "Did you mean 'fall_angle'"),
        ("a.yaml", "eval_video: {every_step: 1}", "Did you mean 'every_steps'"),
        ("a.yaml", "eval_video: {camera: {eyes: [1, 1, 1]}}", "Did you mean 'eye'"),
        ("a.yaml", "transforms: [{name: repeat_action, time: 2}]", "Did you mean 'times'"),
        ("a.yaml", "transforms: [repeat_action]", "table"),
        ("a.yaml", "transforms: [{name: repeat_action}]", "missing a required argument: 'times'"),
        ("a.yaml", "algorithm: {name: sac, target_entropy: 1}", "below 0.693"),
        ("a.yaml", "eval_video: {camera: {eye: a}}", "eye must be 3 finite numbers"),
        ("a.yaml", "eval_video: {camera: {fovy: wide}}", "fovy must be a number"),
        ("a.yaml", "start_from: 3", "start_from must be"),
        ("a.yaml", "schedules: {fall_angle: [[0, []]]}", "schedule of fall_angle must be"),
        ("a.yaml", "schedules: {fall_angel: {}}", "Did you mean 'fall_angle'"),
        ("a.yaml", "device: cuda", "Choose from: cpu"),
        ("a.yaml", "train_video: often", "a table, true or false"),
        ("a.yaml", "total_steps: 2,000", "whole number"),
        ("a.yaml", "seed: 1\nseed: 2", "duplicate"),
        ("a.yaml", "seed: !!python/object/apply:builtins.int [1]", "constructor"),
        ("a.yaml", "- seed", "keys and their values"),
        ("a.json", '{"seed": 1, "seed": 2}', "duplicate key"),
        ("a.yaml", ALIASES, "a.yaml is as large as 200,000 values"),
        (
            "a.yaml",
            ALIASES.replace("[*", "{<<: [*").replace("]\n", "]}\n").replace("[1]}", "{}"),
            "200,000 values",
        ),
        ("a.yaml", "seed: &a [*a]", "a.yaml is nested over 32 deep"),
        ("a.json", "[" * 20_000, "a.json is nested over 32 deep"),
        ("a.toml", "a = " + "[" * 20_000, "a.toml is nested over 32 deep"),
        ("a.toml", "a." * 20_000 + "a = 1", "a.toml is nested over 32 deep"),
        ("a.json", " " * 70_000, "a.json is larger than 64 KiB"),
        ("a.json", f'{{"seed": {[0.5] * 2000}}}', "seed must be a whole number"),
        ("a.yaml", "x" * 1000 + ": 1", "Unknown key"),
        ("a.yaml", "algorithm: {hidden: [1e9]}", "16,384 units"),
        ("a.yaml", f"algorithm: {{hidden: {[8] * 999}}}", "32 layers"),
        ("a.yaml", "transforms: [{name: stack_observations, count: 1e9}]", "1000 observations"),
        ("a.json", '{"format_version": 4}', "upgrade"),
        ("a.toml", "seed: 1", "line 1"),
        ("a.toml", "total_steps = 2.5", "whole number"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_gets_one_line_and_starts_no_run(name, text, message, capsys):
    Path(name).write_text(text)
    assert main(["train", "cartpole-classic", "--config", name]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert len(line) < 500
    assert list(Path().iterdir()) == [Path(name)]


def test_utf_16_is_read_where_the_format_allows_it_and_else_refused():
    for suffix, text in TEXTS.items():
        Path(f"a{suffix}").write_text(text.format(count=7), encoding="utf-16")
    assert [run_config.read_file(Path(x))["total_steps"] for x in ("a.json", "a.yaml")] == [7, 7]
    with pytest.raises(ValueError, match="save it as UTF-8"):
        run_config.read_file(Path("a.toml"))


def test_a_runs_own_json_reads_the_same_as_a_config():
    config = {"options": {"a": [float("inf"), -float("inf"), 1e-5, "no", "é😀\t/", None]}}
    run_config.write(Path(), config)
    assert run_config.read_file(Path("config.json")) == config


@pytest.mark.slow
def test_flags_override_the_file_and_the_saved_config_reruns_as_it_is():
    Path("a.yaml").write_text(
        "task: walker-walk\nseed: 5\ntotal_steps: 1e9\nout: elsewhere\neval_episodes: 0\n"
        "options: {episode_length: 8}\nalgorithm: {num_envs: 8, hidden: [4]}\n"
        "schedules: {fall_angle: [[0, 0.1], [100, 0.2]]}"
    )
    flags = ["--steps", "128", "--algorithm", "grpo", "--out", "first"]
    assert main(["train", "cartpole-classic", "--config", "a.yaml", *flags]) == 0
    assert main(["train", "--config", "first/config.json", "--out", "second"]) == 0
    first, second = jaxenv.load_run("first"), jaxenv.load_run("second")
    assert (first.config["seed"], first.config["task"], first.step) == (5, "cartpole-classic", 128)
    assert first.config["algorithm"].items() >= {"name": "grpo", "num_envs": 8}.items()
    assert first.config == second.config
    assert_same(first.policy, second.policy)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_a_shipped_config_resolves_to_one_that_means_the_same(path):
    resolved = describe(plan_of(path))
    Path("resolved.json").write_text(json.dumps(resolved))
    assert describe(plan_of("resolved.json")) == resolved


@pytest.mark.slow
def test_the_shipped_grpo_config_learns_and_records_both_kinds():
    config = tomllib.loads((EXAMPLES / "cartpole_grpo.toml").read_text())
    for kind, width in (("train", 64), ("eval", 96)):  # drawing takes longer than learning
        config[f"{kind}_video"] |= {"width": width, "height": 48}
    Path("small.json").write_text(json.dumps(config))
    assert main(["train", "--config", "small.json", "--out", "run"]) == 0
    lengths = [row["eval/length"] for row in jaxenv.load_run("run").metrics if "eval/length" in row]
    assert len(lengths) == 16
    assert lengths[-1] >= 475
    for kind, count, size in (("train", 8, (48, 64)), ("eval", 4, (48, 96))):
        paths = list(Path("run/videos", kind).iterdir())
        assert [decode(path)[0].shape[1:3] for path in paths] == [size] * count
