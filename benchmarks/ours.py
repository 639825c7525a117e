"""Our side of each contest, through the code that the commands run."""

import dataclasses
import functools
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import ec2_jax
from benchmarks import compiled, synthetic
from benchmarks.contest import Entry, seconds
from ec2_jax.backbones.encoder import Encoder
from ec2_jax.cli import load_config
from ec2_jax.config import BackboneConfig, ModelConfig, TrainingConfig
from ec2_jax.heads.imitation import Imitation
from ec2_jax.imitation.examples import PROMPTS_PER_FRAME
from ec2_jax.imitation.sampling import ExampleSampler
from ec2_jax.lcil import grammar, town
from ec2_jax.lcil.demonstrations import Demonstrations
from ec2_jax.lcil.methods import Driver
from ec2_jax.methods.game import draw
from ec2_jax.policy.model import build_method
from ec2_jax.policy.streaming import Policy
from ec2_jax.runtime import mesh
from ec2_jax.runtime.blocks import block_size
from ec2_jax.runtime.parallel import cores, map_ahead
from ec2_jax.training.loop import Run, train
from ec2_jax.training.steps import compiled_advance, precision

_KEY = 1


def matmul_peak(_: Any) -> Entry:
    """The best of a few shapes and thread counts, in training's precision. A unit is a GFLOP."""
    kind = precision(TrainingConfig())

    @jax.jit
    def chain(matrix: jax.Array, x: jax.Array) -> jax.Array:
        def step(x: jax.Array, _: None) -> tuple[jax.Array, None]:
            return jax.lax.dot(matrix, x.astype(kind), preferred_element_type="float32"), None

        return jax.lax.scan(step, x, length=16)[0]

    def run(matrix: jax.Array, x: jax.Array, threads: int) -> None:
        list(map_ahead(lambda _: chain(matrix, x).block_until_ready(), range(cores()), threads))

    tried = []
    sizes = ((384, 512), (768, 768)) if jax.default_backend() == "cpu" else ((8192, 8192),)
    for (side, columns), threads in itertools.product(sizes, (1, cores())):
        work = functools.partial(
            run, jax.numpy.eye(side, dtype=kind), jax.numpy.ones((side, columns)), threads
        )
        units = 2e-9 * 16 * cores() * side**2 * columns
        tried.append((min(seconds(work) for _ in range(6)) / units, Entry(work, units, {}, variant=kind)))
    return min(tried, key=lambda each: each[0])[1]


def training_step(settings: dict[str, Any]) -> Entry:
    mesh.offer_cores_as_devices()
    if jax.default_backend() != "cpu":  # A step takes milliseconds there, so a round is a whole dispatch.
        settings = settings | dict.fromkeys(("steps", "their_steps"), TrainingConfig().log_every)
    config = ModelConfig(method=settings["method"], size=settings["size"])
    sampler = synthetic.clip_sampler(config)
    # A long run's first steps, in which the channel is soft.
    training = TrainingConfig(
        steps=10**6, batch_size=settings["batch"], log_every=settings["steps"], schedule="constant"
    )
    entry = _steps(build_method(config, sampler.vocabulary), sampler.sample, training, {})
    batch = entry.case["batch"]
    draws = jax.device_get(jax.jit(draw, static_argnums=0)(config, batch.clips, jax.random.key(_KEY)))
    # PyTorch indexes its dictionary directly, as it would with one of the corpus's own tokens.
    rows = np.searchsorted(sampler.vocabulary, batch.tokens).clip(max=len(sampler.vocabulary) - 1)
    extra = {"config": config, "batch": {**batch._asdict(), "words": rows}, "draws": draws._asdict()}
    return entry._replace(case=entry.case | extra | {"steps": settings["their_steps"]})


def driver_step(settings: dict[str, Any]) -> Entry:
    config = load_config("lcil", "lcil", {})
    data = Demonstrations(town.EXPERIMENTS["harder"].trained_on, config.trajectories, 0, held_out=False)
    words = np.random.default_rng(0).standard_normal(
        (len(grammar.WORDS), config.driver.word_size), np.float32
    )
    sample = functools.partial(data.sample, states=config.driver.states_per_sentence)
    training = dataclasses.replace(config.driving, steps=10**6, weight_decay=0, schedule="constant")
    entry = _steps(
        Driver(config.driver, "lcil"), sample, training, {"words": words, "freeze_from": np.float32(1)}
    )
    (tokens, _), observations, actions = entry.case["batch"]
    batch = {"tokens": tokens, "observations": observations, "actions": actions}
    return entry._replace(case=entry.case | {"config": config.driver, "batch": batch})


def policy_fit(settings: dict[str, Any]) -> Entry:
    """The paper's head, with its checkpoints and metrics."""
    config = load_config("few_shot", "few_shot:paper_recipe", {"model_path": "unused"})
    examples = synthetic.examples(1000, config.policy.chunk, (PROMPTS_PER_FRAME,))
    prompts, rows = examples.inputs.prompt[0], np.tile(np.arange(PROMPTS_PER_FRAME), (1000, 1))
    examples = examples._replace(inputs=examples.inputs._replace(prompt=rows))
    sampler = ExampleSampler([examples], prompts, ["task"], config.policy)
    module = Imitation(config.policy, 4)
    entry = _steps(module, sampler.sample, config.fitting, sampler.statistics)

    def fit() -> None:
        with tempfile.TemporaryDirectory() as folder:
            options: Any = {"folder": Path(folder), "description": "", "constants": sampler.statistics}
            train(module, sampler.sample, config.fitting, seed=0, **options)

    tables = {
        name: {"inputs": np.hstack([gpt, each.inputs.proprio]), "actions": each.actions[:, 0]}
        for name, each, gpt in (
            ("batch", entry.case["batch"], entry.case["batch"].inputs.gpt),
            ("examples", examples, examples.inputs.gpt[:, 0]),
        )
    }
    return entry._replace(run=fit, units=config.fitting.steps, case=entry.case | tables)


def features(settings: dict[str, Any]) -> Entry:
    backbone, frames = Encoder.pretrained(BackboneConfig()), synthetic.frames(32 * block_size())
    encoder = backbone.for_datasets()
    run = functools.partial(encoder, frames)
    compile_seconds = seconds(run) - seconds(run)
    case = {"backbone": synthetic.flat(backbone.weights), "frames": frames}
    exact = dataclasses.replace(backbone, precision="float32")(frames)
    return Entry(run, len(frames), {"features": exact}, compile_seconds, encoder.precision, case=case)


def evaluation(settings: dict[str, Any], chunk: int = 1) -> Entry:
    policy = Policy(synthetic.policy(chunk))
    episodes, horizon = settings["episodes"], settings["horizon"]

    def run() -> None:
        result = ec2_jax.evaluate(policy, synthetic.TASK, episodes, horizon=horizon)
        assert not result.success_rate  # Or it would have played fewer steps.

    compile_seconds = seconds(run) - seconds(run)
    if chunk > 1:
        return Entry(run, episodes * horizon, {}, compile_seconds, "float32")
    model, frames = policy.batched.model, synthetic.frames(10)
    policy.reset(text=synthetic.SENTENCE)
    actions = np.array([policy.act(frame, np.zeros(4)) for frame in frames])
    tokens = model.tokenizer.encode_batch([synthetic.SENTENCE])
    case = {
        **settings,
        "config": model.config,
        "head": policy.card.head,
        "weights": synthetic.flat({**model.variables["params"], **policy.batched.variables["params"]}),
        "constants": synthetic.flat(
            {**policy.batched.variables["constants"], "whitening": model.whitening._asdict()}
        ),
        "prompt": np.array(model.method.bind(model.variables).text_prompt(tokens).embeddings),
        "backbone": synthetic.flat(model.backbone.weights),
        "frames": frames,
    }
    return Entry(run, episodes * horizon, {"actions": actions}, compile_seconds, "float32", case=case)


chunked_evaluation = functools.partial(evaluation, chunk=8)


def act(_: Any) -> Entry:
    policy, frames = Policy(synthetic.policy(chunk=1)), synthetic.frames(50)

    def run() -> None:
        for frame in frames:
            policy.act(frame, np.zeros(4))

    first = seconds(lambda: policy.reset(text=synthetic.SENTENCE)) + seconds(run)
    return Entry(run, len(frames), {}, first - seconds(run), "float32")


def _steps(module: Any, sample: Callable[..., Any], config: TrainingConfig, constants: Any) -> Entry:
    """A round is one dispatch of the training loop. The outputs are a loss and its gradients' norms."""
    began = time.perf_counter()
    run = Run(module, sample, config, 0, constants)
    program = compiled_advance().lower(
        module, config, run.placement, run.state, *run.arguments(range(config.log_every))
    )
    text = program.compile().as_text()
    # On a GPU the matmuls are calls into libraries, which the program's text does not size.
    counted = compiled.count(text)["flops"] if jax.default_backend() == "cpu" else 0
    flops = counted * run.placement.mesh.size / config.log_every
    compile_seconds = time.perf_counter() - began

    variables, batch = jax.device_put(run.variables()), sample(np.random.default_rng(1), config.batch_size)

    def loss(params: Any, batch: Any) -> Any:
        with jax.default_matmul_precision("float32"):
            return module.apply(
                {**variables, "params": params}, batch, jax.random.key(_KEY), 0.0, method="loss"
            )[0]

    value, gradients = jax.jit(jax.value_and_grad(loss))(variables["params"], batch)
    outputs = {
        "loss": float(value),
        **{name: np.linalg.norm(x) for name, x in synthetic.flat(gradients).items()},
    }
    case = {
        "weights": synthetic.flat(variables["params"]),
        "constants": synthetic.flat(variables["constants"]),
        "batch": batch,
        "steps": config.log_every,
        "learning_rate": config.learning_rate,
    }
    one_round = functools.partial(next, run.advance(0))
    variant = f"{precision(config)}, {run.placement.mesh.size} device(s)"
    return Entry(one_round, config.log_every, outputs, compile_seconds, variant, case=case, flops=flops)
