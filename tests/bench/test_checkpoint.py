"""A stopped run resumes to the result of an unbroken one, or says why it cannot."""

from pathlib import Path

from helpers import crashing_at, only_run, outcome, own_method, tiny_bench

BENCH = f"{tiny_bench(steps=4)} --method"


def test_the_seed_reaches_every_generator_also_when_resuming_and_loading(cli):
    mine = own_method(
        "def start(s): s.mix = torch.rand(()) + np.random.rand() + random.random()",
        "def predict(s, x, n): return s.mix * s.draw(x, n)",
        "def loss(s, x): return super().loss(x * np.random.rand() * random.random())",
    )
    cli(BENCH, mine, "--seeds 7 --out unbroken")
    with crashing_at(2):
        cli(BENCH, mine, "--seeds 7")
    cli(BENCH, mine, "--seeds 7")
    cli("eval", only_run())
    assert outcome("runs") == outcome("unbroken")


def test_a_checkpoint_that_is_damaged_in_place_does_not_resume(cli):
    with crashing_at(2):
        cli(BENCH, own_method("pass"))
    content = bytearray((path := only_run() / "checkpoint.pt").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "checkpoint.pt is damaged" in cli.refuses(BENCH, "my.py:Mine")


ADAPTIVE = """
class Growing(torch.optim.SGD):
    def step(self):
        for group in self.param_groups:
            group["growth"] = 1.5 * group.get("growth", np.float32(1e-3))
            group["total"] = group.get("total", torch.zeros(())) + 1
            group["lr"] *= float(group["growth"] * group["total"])
            group["hook"] = print
        super().step()
"""


def test_an_optimiser_that_adapts_its_step_size_resumes_with_it(cli):
    mine = own_method("def optimizer(s, lr): return Growing(s.parameters(), lr)")
    Path("my.py").write_text(Path("my.py").read_text() + ADAPTIVE)
    cli(BENCH, mine, "--dev --out unbroken")
    with crashing_at(2):
        cli(BENCH, mine, "--dev")
    assert "Resuming at step 2" in cli(BENCH, mine, "--dev").stderr
    assert outcome("runs") == outcome("unbroken")
