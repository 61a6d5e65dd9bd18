import numpy as np

import cpe_opt as cpe
from benchmarks import compare_algorithms, replicates


def test_the_quick_benchmark_gives_every_table_and_picture(tmp_path, capsys):
    bench = compare_algorithms.main(["--quick", "--results", str(tmp_path)])
    runs = bench.frame(part="samples")
    assert not runs["wrong"].any()
    assert (runs["samples"] > bench.frame(part="least")["samples"].max()).all()
    assert bench.frame(part="errors")["algorithm"].nunique() == 4
    assert "| Chen et al. 2014 | 1.00 (1) | 1.00 (1) | 2.00 (2) |" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 2
    errors = bench.frame(part="pairing").groupby("method")["error"].last()
    assert set(errors.index) == set(compare_algorithms.METHODS)


def test_successive_rejects_are_blind_to_what_all_arms_share():
    values = np.array([0.2, 0.1, 0.3, 0.4]) + 1000 * np.random.default_rng(0).normal(size=(50, 1))
    table = replicates.Table(cpe.TopK(list("abcd"), 1), values, None, goal="min")
    assert all(compare_algorithms.synchronised_rejects(table, 40, seed) == ["b"] for seed in range(10))
