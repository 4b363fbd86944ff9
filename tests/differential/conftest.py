import os

import pytest

from tests.differential.draws import Draw


@pytest.fixture
def for_draws(request):
    """A function that calls a check once with each of several seeded `Draw`s.

    The check returns whether it compared anything. TENON_DRAWS sets the number of draws.
    """

    def repeat(check):
        count = int(os.environ.get("TENON_DRAWS", 50))
        compared = 0
        for index in range(count):
            try:
                compared += check(Draw(f"{request.node.name} {index}"))
            except Exception as error:
                error.add_note(f"This was draw {index}.")
                raise
        assert compared > count // 3, f"the other library accepted only {compared} of {count} calls"

    return repeat
