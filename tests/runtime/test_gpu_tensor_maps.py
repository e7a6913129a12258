"""A hand-written persistent kernel that reads rows through a tensor map, on a real GPU."""

import numpy as np
import pytest

from runtime.scale_kernel import run
from tilec_runtime.driver import get_device
from tilec_runtime.launcher import Launcher
from tilec_runtime.plan import Launch, LaunchPlan, Parameter, TensorMap

pytestmark = pytest.mark.gpu

# y[row] = x[row, 1], by one thread in each block.
PTX = """
.version 8.0
.target sm_90
.address_size 64

.visible .entry second_column(
    .param .u32 rows, .param .align 64 .b8 x[128], .param .u64 y) CLUSTER
{
    .shared .align 128 .b8 box[16];
    .shared .align 8 .b64 arrival;
    .reg .pred %done;
    .reg .b32 %row, %rows, %step, %phase, %value, %column;
    .reg .b64 %map, %base, %address;

    ld.param.u32 %rows, [rows];
    ld.param.u64 %base, [y];
    mov.b64 %map, x;
    cvta.param.u64 %map, %map;
    mov.u32 %row, %ctaid.x;
    mov.u32 %step, %nctaid.x;
    mov.u32 %phase, 0;
    mov.u32 %column, 0;
    mbarrier.init.shared.b64 [arrival], 1;
next:
    setp.ge.u32 %done, %row, %rows;
    @%done ret;
    fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [arrival], 16;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [box], [%map, {%column, %row}], [arrival];
wait:
    mbarrier.try_wait.parity.shared.b64 %done, [arrival], %phase;
    @!%done bra wait;
    ld.shared.b32 %value, [box+4];
    mad.wide.u32 %address, %row, 4, %base;
    st.global.b32 [%address], %value;
    xor.b32 %phase, %phase, 1;
    add.u32 %row, %row, %step;
    bra next;
}
"""


def second_column(cluster):
    rows = ("extent", 0, 0)
    pitch = ("mul", ("stride", 0, 0), 4)
    recipe = TensorMap(4, ("address", 0), (("extent", 0, 1), rows), (pitch,), (4, 1), 0)
    arguments = (("u32", rows), ("tensor_map", recipe), ("u64", ("address", 1)))
    launch = Launch("second_column", 1 << 40, 1, 0, arguments, cluster, persistent=True)
    parameters = (Parameter("x", "f32", 2), Parameter("y", "f32", 1, written=True))
    plan = LaunchPlan("second_column", parameters, (1, 1, 1), (), (), (launch,))
    declaration = f".reqnctapercluster {cluster}" if cluster > 1 else ""
    return Launcher(plan, lambda: PTX.replace("CLUSTER", declaration))


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_every_row_arrives(cluster, rows):
    if get_device(0).capability < (9, 0):
        pytest.skip("TMA needs sm_90")
    x = np.arange(rows * 12, dtype=np.float32).reshape(rows, 12)[:, :7]
    y = np.full(rows, np.nan, np.float32)
    run(second_column(cluster), x, y)
    assert np.array_equal(y, x[:, 1])
