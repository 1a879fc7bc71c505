import pytest
from builders import plan_for, write

from ssdcli.config.recipe import load_recipe, recipe_names, to_toml
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.training.length import stretched
from ssdcli.training.optimiser import rate_factor


@pytest.mark.parametrize("name", recipe_names())
def test_a_resolved_config_is_a_recipe(name):
    config = load_recipe(name)
    assert load_recipe(write("config.toml", to_toml(config)), default="ssd512", coco=True) == config


def test_layers():
    write("mine.toml", 'base = "ssd300"\n[train]\nlr = 0.5\nmomentum = 0.8')
    config = load_recipe("mine.toml", ["train.lr=0.25", "model.size=320x304", "augment.flip=False"])
    assert (config.train.lr, config.train.momentum, config.train.steps) == (0.25, 0.8, 120_000)
    assert (config.model.size, config.augment.flip) == ((320, 304), False)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.momentun=0.9", ["train.momentun", "'train.momentum'"]),
        ("lr=0.1", ["'train.lr'"]),
        ("momentun=0.1", ["'train.momentum'"]),
        ("train.optimizer=adam", ["train.optimizer", "'adam'", "'adamw'"]),
        ("train.schedule=cosin", ["'cosine'"]),
        ("train.lr=-1", ["train.lr", "-1", "greater than 0"]),
        ("train.lr=nan", ["train.lr"]),
        ("train.lr", ["KEY=VALUE"]),
        ("priors.sizes=[10, 20]", ["ratios"]),
        ("model.backbone=hf-hub:some/thing", ["model.backbone"]),
    ],
)
def test_a_wrong_setting_is_named(setting, words):
    with pytest.raises(UsageError) as error:
        load_recipe("lite", [setting])
    assert all(word in str(error.value) for word in words)


def test_wrong_recipes():
    with pytest.raises(UsageError, match="Did you mean 'ssd300'"):
        load_recipe("sdd300")
    with pytest.raises(UsageError, match=r"r.toml.*'train.epochs'"):
        load_recipe(write("r.toml", "[train]\nepocs = 3"))
    with pytest.raises(SsdError, match="Save it as UTF-8"):
        load_recipe(write("r.toml", "[train]".encode("utf-16")))


def test_a_recipe_saved_on_windows():
    clean = to_toml(load_recipe("ssd512"))
    assert load_recipe(write("r.toml", "\ufeff" + clean.replace("\n", "\r\n\r\n"))) == load_recipe("ssd512")


@pytest.mark.parametrize(
    ("recipe", "coco", "settings", "steps", "rate", "drops"),
    [
        ("ssd300", False, [], 120_000, 1e-3, [80_000, 100_000]),
        ("ssd512", True, [], 400_000, 1e-3, [280_000, 360_000]),
        ("ssd300-v1", False, [], 60_000, 1e-3, [40_000]),
        ("ssd300", False, ["train.schedule=retinanet"], 90_000, 0.01, [60_000, 80_000]),
        ("ssd300", False, ["train.schedule=r-fcn"], 30_000, 1e-3, [20_000]),
        ("ssd300", False, ["train.schedule=rpn"], 80_000, 1e-3, [60_000]),
        ("lite", False, ["train.schedule=fpn", "train.warmup=0"], 40_000, 0.02, [30_000]),
        ("ssd300", False, ["train.schedule=yolov2"], 16_000, 1e-3, [6_000, 9_000]),
    ],
)
def test_published_schedules(recipe, coco, settings, steps, rate, drops):
    train = plan_for(recipe, coco=coco, settings=settings).train
    assert (train.steps, train.lr, train.optimizer) == (steps, rate, "sgd")
    for count, step in enumerate(drops):
        assert [rate_factor(train, step - 1, steps), rate_factor(train, step, steps)] == pytest.approx(
            [0.1**count, 0.1 ** (count + 1)]
        )


def test_the_papers_rate_is_reached_after_400_steps():
    train = plan_for("ssd300").train
    assert [rate_factor(train, step, train.steps) for step in (0, 199, 399)] == pytest.approx(
        [0, 0.5, 1], abs=0.01
    )


@pytest.mark.parametrize(
    ("settings", "steps", "rising"),
    [
        ([], 5000, 400),
        ([], 300, 50),
        ([], 4, 1),
        (["train.warmup=0"], 300, 1),
        (["train.warmup=1"], 300, 300),
    ],
)
def test_a_warm_up_in_steps_shrinks_only_to_fit_a_short_run(settings, steps, rising):
    train = load_recipe("ssd300", ["train.milestones=[]", *settings]).train
    assert [rate_factor(train, step, steps) for step in range(steps)] == pytest.approx(
        [min((step + 1) / rising, 1) for step in range(steps)]
    )


def test_warm_up_and_cosine():
    train = load_recipe("ssd300", ["train.steps=100", "train.warmup=0.1", "train.schedule=cosine"]).train
    assert [rate_factor(train, step, 100) for step in (0, 50, 100)] == pytest.approx([0.1, 0.505, 0.01])


def test_flags_keep_the_schedules_shape():
    def plan(**flags):
        return plan_for("ssd300", **flags).train

    small, large, short = plan(batch_size=8), plan(batch_size=64), plan(epochs=12)
    assert (small.steps, small.batch_size, small.micro_batch) == (120_000, 32, 8)
    assert (large.steps, large.batch_size) == (60_000, 64)
    assert (short.steps, rate_factor(short, 799, 1200), rate_factor(short, 800, 1200)) == (1200, 1, 0.1)


def test_a_held_rate_falls_only_at_the_end():
    train = load_recipe("ssd300", ["train.schedule=hold", "train.warmup=0"]).train
    assert [rate_factor(train, step, 100) for step in (0, 70, 85, 100)] == pytest.approx([1, 1, 0.5, 0.01])


@pytest.mark.parametrize(
    ("scores", "steps"),
    [
        ([(30, 0.5), (60, 0.505)], 100),  # no gain
        ([(30, 0.5), (50, 0.505), (60, 0.511)], 150),  # small gains add up
        ([(30, 0.5), (64, 0.6)], 155),  # the limit
        ([(30, 0.5), (80, 0.6)], 100),  # the rate is falling already
        ([(60, None)], 100),
    ],
)
def test_a_run_goes_on_while_it_improves(scores, steps):
    assert stretched(scores[-1][0], 100, 155, scores) == steps
