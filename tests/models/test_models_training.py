import pytest

torch = pytest.importorskip("torch")

from exactknn.models import train  # noqa: E402


def run_training(model, loss, **settings):
    defaults = {"epochs": 2, "batch_size": 4, "learning_rate": 0.1, "progress": False}
    return train(model, loss, 10, **defaults | settings)


def record_batches(seed):
    model, batches = torch.nn.Linear(1, 1), []

    def compute_loss(rows):
        batches.append(rows.tolist())
        return rows.float().mean() + 0 * model.weight.sum()

    assert run_training(model, compute_loss, seed=seed) == pytest.approx(
        [4.5, 4.5]
    )  # the mean of 0 to 9
    return batches


def test_each_epoch_visits_each_row_once_in_a_seeded_order():
    batches = record_batches(seed=1)
    first, second = (
        [row for rows in epoch for row in rows] for epoch in (batches[:3], batches[3:])
    )
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert max(map(len, batches)) == 4
    assert batches == record_batches(seed=1) != record_batches(seed=2)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_learning_rate_decays_linearly(sparse):
    # Under a constant gradient, the length of each Adam step equals the learning rate.
    table = torch.nn.Embedding(1, 1, sparse=sparse, _weight=torch.zeros(1, 1))
    run_training(table, lambda _: table(torch.tensor([0])).sum(), epochs=4, batch_size=10)
    assert table.weight.item() == pytest.approx(-(0.1 + 0.075 + 0.05 + 0.025), rel=1e-4)


def test_tables_can_have_their_own_learning_rate():
    table, layer = torch.nn.Embedding(1, 1), torch.nn.Linear(1, 1)
    before = table.weight.item(), layer.weight.item()
    model = torch.nn.ModuleList([table, layer])
    run_training(
        model,
        lambda _: (table.weight + layer.weight).sum(),
        epochs=1,
        batch_size=10,
        embedding_rate=2,
    )
    after = table.weight.item(), layer.weight.item()
    assert after == pytest.approx((before[0] - 2, before[1] - 0.1), abs=1e-5)


def test_the_callers_state_is_unchanged():
    model, other = torch.nn.Linear(1, 1).eval(), torch.nn.Linear(1, 1)
    state = torch.get_rng_state()

    def compute_loss(_):
        assert model.training
        return other(model(torch.rand(1))).sum()

    with torch.no_grad():
        run_training(model, compute_loss)
    assert torch.equal(torch.get_rng_state(), state)
    assert not model.training
    assert other.weight.grad is None


def test_progress_bar(capsys):
    model = torch.nn.Linear(1, 1)
    run_training(model, lambda _: model.weight.sum())
    assert capsys.readouterr().err == ""
    run_training(model, lambda _: model.weight.sum(), progress=True)
    assert "6/6" in capsys.readouterr().err


def test_a_nan_loss_stops_before_it_reaches_the_weights():
    model = torch.nn.Linear(1, 1)
    with pytest.raises(FloatingPointError, match="nan in epoch 1"):
        run_training(model, lambda _: model.weight.sum() * torch.nan)
    assert model.weight.isfinite().all()


@pytest.mark.parametrize(
    "settings",
    [{"epochs": 0}, {"batch_size": 0}, {"learning_rate": 0}, {"embedding_rate": -1}, {"seed": -1}],
)
def test_invalid_settings_are_rejected(settings):
    model = torch.nn.Linear(1, 1)
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        run_training(model, lambda _: model.weight.sum(), **settings)
