from benchmarks import cuda


def test_the_benchmark_prints_each_form_and_the_profile(capsys):
    cuda.run(2_000, side=8, rounds=1, count=1)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("| (") for line in lines) == 4
    assert any("cumsum" in line and "cuda" in line for line in lines)


def test_without_a_gpu_it_says_so(fake, monkeypatch, capsys):
    monkeypatch.setattr(fake, "is_available", bool)
    assert cuda.main([]) == 1
    assert "finds no GPU" in capsys.readouterr().err
