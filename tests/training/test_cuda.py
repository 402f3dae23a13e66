import pytest
import torch

from pyro_cocoiv import CoCoIV, load

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
]


def test_cuda_agrees_with_the_cpu(quick, strong, strong_fit):
    fit = quick(epochs=6, device="auto").fit(strong.frame, "x", "y")
    assert next(fit.guides[0].parameters()).is_cuda
    on_cpu = strong_fit.effect()
    assert fit.effect().estimate == pytest.approx(on_cpu.estimate, abs=on_cpu.std_error)


def test_the_response_on_cuda_is_the_cpus(quick, mixed_table):
    cuda, cpu = (
        quick(device=name).fit(mixed_table, "x", "y", instruments=["offer"]).predict(mixed_table)
        for name in ("cuda", "cpu")
    )
    assert cuda["estimate"].between(cpu["lower"], cpu["upper"]).all()


def test_cuda_fits_repeat_and_leave_the_generator_alone(quick, mixed_table):
    before = torch.cuda.get_rng_state()
    first, second = (quick(device="cuda").fit(mixed_table, "x", "y").effect() for _ in range(2))
    assert first.estimate == pytest.approx(second.estimate, abs=first.std_error / 10)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_the_papers_method_trains_on_cuda(strong):
    estimator = CoCoIV.paper(device="cuda", pretrain_epochs=2, epochs=4, progress=False)
    loss = estimator.fit(strong.frame, "x", "y").history["loss"]
    assert loss.iloc[-1] < loss.iloc[0]


def test_a_cuda_fit_loads_on_the_cpu(quick, mixed_table, tmp_path):
    fit = quick(device="cuda").fit(mixed_table, "x", "y")
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert not next(loaded.guides[0].parameters()).is_cuda
    assert loaded.effect() == fit.effect()


def test_a_captured_step_trains_like_an_ordinary_one(quick, strong):
    plain, graphed = (
        quick(epochs=6, device="cuda", cuda_graph=flag).fit(strong.frame, "x", "y")
        for flag in (False, True)
    )
    final = [fit.history["loss"].groupby("fold").last().mean() for fit in (plain, graphed)]
    assert final[1] == pytest.approx(final[0], rel=0.05)
    assert graphed.effect().estimate == pytest.approx(
        plain.effect().estimate, abs=plain.effect().std_error
    )
