//! Streams, events and graphs.

use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream_flags, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::{Out, put};
use crate::driver::{Handle, answer_in_context};
use crate::stream::{Event, EventState, Work};

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> CUresult {
    let non_blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 != 0;
    answer_in_context(|context| put(stream, context.new_stream(non_blocking)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> CUresult {
    answer_in_context(|context| context.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> CUresult {
    answer_in_context(|context| context.synchronise_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> CUresult {
    answer_in_context(|context| {
        context.mark(event)?.map_or(Ok(()), |mark| context.enqueue(stream, Work::WaitFor(mark)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> CUresult {
    let keeps_time = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 == 0;
    answer_in_context(|context| put(event, context.events.add(Event { keeps_time, state: EventState::New })))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> CUresult {
    answer_in_context(|context| context.events.remove(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> CUresult {
    answer_in_context(|context| context.record(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> CUresult {
    answer_in_context(|context| {
        context.check_not_capturing()?;
        context.mark(event)?.map_or(Ok(()), |mark| context.finish(mark.stream, Some(&mark)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> CUresult {
    answer_in_context(|context| {
        let (start, end) = (context.event_time(start)?, context.event_time(end)?);
        // A difference of instants stops at zero, and the driver's may be negative.
        put(milliseconds, 1e3 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: CUstreamCaptureMode) -> CUresult {
    answer_in_context(|context| context.begin_capture(stream, mode))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> CUresult {
    answer_in_context(|context| put(graph, context.end_capture(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<CUstreamCaptureStatus>) -> CUresult {
    answer_in_context(|context| put(status, context.capture_status(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) -> CUresult {
    answer_in_context(|context| put(executable, context.executables.add(context.graphs.get(graph)?.clone())))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> CUresult {
    answer_in_context(|context| {
        let graph = context.executables.get(executable)?.clone();
        context.enqueue(stream, Work::Graph(graph))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> CUresult {
    answer_in_context(|context| context.graphs.remove(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> CUresult {
    answer_in_context(|context| context.executables.remove(executable))
}
