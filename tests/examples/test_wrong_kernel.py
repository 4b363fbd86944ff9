from examples import wrong_kernel


def test_verify_names_the_wrong_kernel_and_its_worst_element(capsys):
    assert wrong_kernel.main() == 1
    output = capsys.readouterr().out
    assert "\nrelu6: the native kernel's result differs from the reference" in output
    # The bright pixel lies in 3 x 3 windows of 4 channels, each of which sums to (8 + 9) / 2.
    assert "36 of 144 elements differ" in output
    assert "\nThe worst is at (0, 0, 0, 3): 8.5, where the reference has 6.0.\n" in output


def test_verify_passes_once_the_kernel_is_right(monkeypatch):
    monkeypatch.setattr(wrong_kernel, "wrong_relu6", lambda x, threshold: x.clip(0, threshold))
    assert wrong_kernel.main() == 0
