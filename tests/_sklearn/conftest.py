import pytest

pytest.register_assert_rewrite("sklearn_support")
