import os

import pytest

from tests.differential.draws import Draw


@pytest.fixture
def for_draws(request):
    """Calls a check with each of some seeded draws. TENON_DRAWS sets how many."""

    def repeat(check):
        compared, count = 0, int(os.environ.get("TENON_DRAWS", 50))
        for turn in range(count):
            try:
                compared += check(Draw(f"{request.node.name} {turn}"))
            except Exception as error:
                error.add_note(f"This was draw {turn}.")
                raise
        assert compared > count // 3, "the peer refuses most of these calls"

    return repeat
