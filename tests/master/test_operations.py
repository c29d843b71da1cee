import msgspec
import pytest

from sentinel.master.operations.table import OPERATIONS


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_has_a_struct_of_arguments(name):
    assert issubclass(OPERATIONS[name].arguments, msgspec.Struct)
