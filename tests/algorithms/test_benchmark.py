from benchmarks import compare_algorithms


def test_the_quick_benchmark_gives_every_table_and_picture(tmp_path, capsys):
    bench = compare_algorithms.main(["--quick", "--results", str(tmp_path)])
    runs = bench.frame(part="samples")
    assert not runs["wrong"].any()
    assert (runs["samples"] > bench.frame(part="least")["samples"].max()).all()
    assert bench.frame(part="errors")["algorithm"].nunique() == 4
    assert "| Chen et al. 2014 | 1.00 (1) | 1.00 (1) | 2.00 (2) |" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 2
