//! The driver calls, on the stand-in driver.

use rtvm_cuda_stand_in::StandIn;

use super::driver::{Context, Geometry, Launch};
use crate::Error;

/// Each thread adds one to its own word, by way of the far end of 64 KiB of shared memory.
const INCREMENT: &str = "
.version 7.0
.target sm_75
.address_size 64
.extern .shared .align 16 .b8 local[];
.visible .entry increment(.param .u64 data) {
    .reg .b32 %r<4>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd0, [data];
    mov.u32 %r0, %tid.x;
    mul.wide.u32 %rd1, %r0, 4;
    add.s64 %rd2, %rd0, %rd1;
    mov.u32 %r2, local;
    mad.lo.s32 %r3, %r0, 4, %r2;
    ld.global.u32 %r1, [%rd2];
    add.s32 %r1, %r1, 1;
    st.shared.u32 [%r3+65408], %r1;
    ld.shared.u32 %r1, [%r3+65408];
    st.global.u32 [%rd2], %r1;
    ret;
}";

#[test]
fn a_graph_replays_and_a_fault_is_an_error() {
    StandIn::default().run_test(|| {
        let context = Context::get().unwrap();
        assert!(matches!(context.assemble("nonsense"), Err(Error::Assembly(log)) if log.contains("INVALID_PTX")));
        let geometry = Geometry { blocks: 1, threads: 32, shared_bytes: 64 << 10, dependent_launch: false };
        let function = context.function(&context.assemble(INCREMENT).unwrap(), "increment", geometry).unwrap();

        let (memory, mut stream) = (context.allocate(128, 0).unwrap(), context.stream(48).unwrap());
        let mut words: Vec<u32> = (0..32).collect();
        stream.write(memory.at(0, 128), bytemuck::cast_slice(&words)).unwrap();
        let launch = |offset| Launch { function: &function, arguments: vec![memory.at(offset, 0)] };
        let mut graph = stream.capture(&[launch(0), launch(0), launch(0)]).unwrap();
        (0..2).for_each(|_| stream.replay(&mut graph).unwrap());
        stream.read(memory.at(0, 128), bytemuck::cast_slice_mut(&mut words)).unwrap();
        assert!(words.into_iter().eq(6..38));

        let outside = stream.launch(&[launch(4)]).and_then(|()| stream.finish());
        assert!(matches!(outside.unwrap_err().into(), crate::Failure::Fault(_)));
    });
}
