"""The binding's view of sparse rows."""

import numpy as np
import pytest
import scipy.sparse

from nearfield._binding import abi
from nearfield._binding.arrays import Operands
from nearfield._binding.owned import Owner

DENSE = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 0, 4], [0, 0, 0, 0]], np.float32)


def as_the_library_reads(matrix):
    operand = Operands().view_rows("X", matrix)
    assert operand.matrix.type == abi.CSR
    csr, owner = abi.Csr.from_address(operand.matrix.data), Owner(None, lambda _: None)
    arrays = [owner.view(array).ravel() for array in (csr.values, csr.column_ids, csr.offsets)]
    return scipy.sparse.csr_array(tuple(arrays), operand.shape).toarray()


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_scipy(layout, kind):
    matrix = getattr(scipy.sparse, f"{layout}_{kind}")(DENSE.astype(np.int64))
    np.testing.assert_array_equal(as_the_library_reads(matrix), DENSE)


@pytest.mark.filterwarnings("ignore:Sparse .* beta")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_torch(layout):
    torch = pytest.importorskip("torch")
    tensor = getattr(torch.from_numpy(DENSE), f"to_sparse_{layout}")()
    np.testing.assert_array_equal(as_the_library_reads(tensor), DENSE)
    assert isinstance(Operands().view_rows("X", tensor).array, torch.Tensor)


def test_a_matrix_without_entries_keeps_its_type():
    assert Operands().view_rows("X", scipy.sparse.csr_array((3, 2), dtype=np.float32)).type == "float32"


def test_refusals():
    with pytest.raises(ValueError, match=r"X has shape \(0, 2\)"):
        Operands().view_rows("X", scipy.sparse.csr_array((0, 2)))
    with pytest.raises(ValueError, match="complex"):
        Operands().view_rows("X", scipy.sparse.csr_array(DENSE * 1j))
