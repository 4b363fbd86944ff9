"""The `deprecated` decorator."""

import warnings

from tenon.core.deprecation import deprecated


def test_a_deprecated_function_works_and_warns_once_at_its_caller():
    @deprecated("tenon.double_it")
    def twice(x):
        return 2 * x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [twice(1), twice(x=2)] == [2, 4]
    (warning,) = caught
    assert "twice is deprecated. Use tenon.double_it instead." in str(warning.message)
    assert (warning.category, warning.filename) == (DeprecationWarning, __file__)
