//! Places on the stream, and waiting for them by blocking or through a waker.

use std::ptr::null_mut;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};

use super::backend_error;
use super::context::{Context, Handle, call, check};
use crate::backend::{Download, exit};
use crate::error::Result;

/// The point at which all that was on the stream before it has finished.
#[derive(Clone)]
pub(super) struct Event(Arc<Recorded>);

struct Recorded {
    handle: Handle<sys::CUevent_st>,
    context: Arc<Context>,
}

impl Event {
    /// The context must be current, as for `timed`.
    pub fn now(context: &Arc<Context>) -> Result<Event> {
        Event::record(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn timed(context: &Arc<Context>) -> Result<Event> {
        Event::record(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn record(context: &Arc<Context>, flags: CUevent_flags) -> Result<Event> {
        let mut handle = null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuEventCreate(&mut handle, flags as u32)) }?;
        let event = Event(Arc::new(Recorded { handle: Handle(handle), context: context.clone() }));
        // SAFETY: both belong to the current context.
        unsafe { call!(cuEventRecord(handle, context.stream())) }?;
        Ok(event)
    }

    pub fn wait(&self) -> Result<()> {
        let _current = self.0.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.0.handle.0)) }.map_err(|error| self.0.context.lose(error))
    }

    pub fn has_passed(&self) -> Result<bool> {
        let _current = self.0.context.enter()?;
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(self.0.handle.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check(result, "cuEventQuery").map(|()| true).map_err(|error| self.0.context.lose(error)),
        }
    }

    /// Both must be timed, and have passed.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        let (_current, mut milliseconds) = (self.0.context.enter()?, 0.0);
        // SAFETY: this is the function's signature, and the events are alive. cudarc binds only its second version,
        // which drivers before CUDA 12.8 lack.
        let result = unsafe {
            let elapsed = sys::culib().get::<Elapsed>(b"cuEventElapsedTime").map_err(backend_error)?;
            elapsed(&mut milliseconds, start.0.handle.0, self.0.handle.0)
        };
        check(result, "cuEventElapsedTime")?;
        Ok(Duration::try_from_secs_f64(1e-3 * f64::from(milliseconds)).unwrap_or_default())
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the event, and the driver keeps it for as long as the stream needs it.
        self.context.clean_up(|| unsafe { sys::cuEventDestroy_v2(self.handle.0) });
    }
}

/// Feeds the thread that waits on behalf of futures. It starts on first use and ends with the device.
#[derive(Default)]
pub(super) struct Waiter(OnceLock<Option<mpsc::Sender<(Event, Waker)>>>);

impl Waiter {
    fn wake_after(&self, event: &Event, waker: &Waker) {
        // If the wait fails, the poll that follows says why.
        let serve = |(event, waker): (Event, Waker)| {
            drop(event.wait());
            drop(event);
            waker.wake();
        };
        let sender = self.0.get_or_init(|| {
            let (sender, requests) = mpsc::channel();
            let thread = std::thread::Builder::new().name("rushlight-poll".into());
            exit::watch();
            let serve_all = move || {
                for request in requests {
                    let Some(_exit) = exit::hold_off() else { return };
                    serve(request);
                }
            };
            thread.spawn(serve_all).ok().map(|_| sender)
        });
        if sender.as_ref().is_none_or(|sender| sender.send((event.clone(), waker.clone())).is_err()) {
            serve((event.clone(), waker.clone()));
        }
    }
}

/// What `read` gives once some events have passed.
pub(super) struct Awaited<F> {
    waiter: Arc<Waiter>,
    events: Vec<Event>,
    read: F,
}

impl<F> Awaited<F> {
    pub fn new(waiter: &Arc<Waiter>, events: Vec<Event>, read: F) -> Self {
        Awaited { waiter: waiter.clone(), events, read }
    }
}

impl<T, F: Fn() -> Result<Vec<T>> + Send> Download<T> for Awaited<F> {
    fn wait(&mut self) {
        self.events.retain(|event| event.wait().is_err());
    }

    fn poll(&mut self, context: &mut task::Context<'_>) -> Poll<Result<Vec<T>>> {
        while let Some(event) = self.events.last() {
            if !event.has_passed()? {
                // A caller that can't be woken is only looking.
                if !context.waker().will_wake(Waker::noop()) {
                    self.waiter.wake_after(event, context.waker());
                }
                return Poll::Pending;
            }
            self.events.pop();
        }
        Poll::Ready((self.read)())
    }
}
