import re
import subprocess
import sys

from examples import demo
from tests import needs
from tests.vision.models import unreachable_hub


def test_the_demo_sees_a_cat(capsys):
    needs.hub_model(demo.MODEL)
    assert demo.main() == 0
    output = capsys.readouterr().out
    assert "cat" in output.splitlines()[1]
    assert sum(map(int, re.findall(r"conv2d x(\d+)", output))) == 20


def test_without_the_hub_the_demo_says_so_and_trains(tmp_path):
    with unreachable_hub(tmp_path) as environment:
        output = subprocess.check_output(
            [sys.executable, demo.__file__], env=environment, text=True
        )
    assert "the model hub cannot be reached" in output
    assert int(re.search(r"(\d+)% of unseen patches", output)[1]) >= 80
    assert "conv2d" in output
