"""A hand-written kernel and its plan: `y[i] = alpha * x[i]` on strided f32 vectors."""

from tilec_runtime.arguments import read_argument
from tilec_runtime.launcher import Launcher
from tilec_runtime.plan import Launch, LaunchPlan, Parameter

PTX = """
.version 7.0
.target sm_80
.address_size 64

.visible .entry scale(
    .param .u32 count, .param .u64 x, .param .u64 x_stride,
    .param .u64 y, .param .u64 y_stride, .param .f64 alpha)
{
    .reg .pred %outside;
    .reg .b32 %block, %thread, %i, %count;
    .reg .b64 %offset, %base, %stride, %address;
    .reg .f32 %value, %alpha;
    .reg .f64 %wide;

    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %i, %block, 128, %thread;
    ld.param.u32 %count, [count];
    setp.ge.u32 %outside, %i, %count;
    @%outside ret;
    mul.wide.u32 %offset, %i, 4;

    ld.param.u64 %base, [x];
    ld.param.u64 %stride, [x_stride];
    mad.lo.s64 %address, %offset, %stride, %base;
    ld.global.f32 %value, [%address];

    ld.param.f64 %wide, [alpha];
    cvt.rn.f32.f64 %alpha, %wide;
    mul.f32 %value, %value, %alpha;

    ld.param.u64 %base, [y];
    ld.param.u64 %stride, [y_stride];
    mad.lo.s64 %address, %offset, %stride, %base;
    st.global.f32 [%address], %value;
    ret;
}
"""


def scale_plan(shared_bytes=0):
    values = (
        ("i32", ("extent", 1, 0)),
        ("u64", ("address", 0)),
        ("i64", ("stride", 0, 0)),
        ("u64", ("address", 1)),
        ("i64", ("stride", 1, 0)),
        ("f64", ("scalar", 2)),
    )
    return LaunchPlan(
        name="scale",
        parameters=(
            Parameter("x", "f32", 1),
            Parameter("y", "f32", 1, written=True),
            Parameter("alpha", "f64"),
        ),
        grid=(("cdiv", ("extent", 1, 0), 128), 1, 1),
        guards=(),
        checks=(),
        launches=(Launch("scale", ("grid", 0), 128, shared_bytes, values),),
    )


def scale_launcher(shared_bytes=0, ptx=PTX):
    return Launcher(scale_plan(shared_bytes), lambda: ptx)


def run(launcher, *objects, grid=None, stream=None):
    arguments = [
        read_argument(obj, parameter.name, stream)
        for obj, parameter in zip(objects, launcher.plan.parameters, strict=True)
    ]
    grid = launcher.grid(arguments, grid)
    launcher.check(arguments, grid)
    launcher.launch(arguments, grid, stream)
