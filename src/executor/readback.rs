//! A read that is under way, as users hold it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use super::Reading;
use crate::error::{Error, Result};
use crate::site::Site;

type Decode<T> = Box<dyn FnOnce(Vec<u8>) -> Result<T> + Send>;

/// A result that is on its way from the device. Await it, [`wait`](Readback::wait) for it, or ask each frame whether it
/// [`is_ready`](Readback::is_ready).
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let mut total = Tensor::ones([100], &device)?.sum(..)?.item_async::<f32>();
/// while !total.is_ready() {
///     // draw a frame
/// }
/// assert_eq!(total.wait()?, 100.0);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a read reports faults, and does nothing else"]
pub struct Readback<T> {
    reading: Option<Reading>,
    /// Until the bytes have arrived.
    decode: Option<Decode<T>>,
    arrived: Option<Result<T>>,
    site: Site,
}

impl<T> Readback<T> {
    /// It must be made inside the op that it stands for.
    pub(crate) fn new(reading: Result<Reading>, decode: impl FnOnce(Vec<u8>) -> Result<T> + Send + 'static) -> Self {
        let site = Site::current();
        match reading {
            Ok(reading) => Readback { reading: Some(reading), decode: Some(Box::new(decode)), arrived: None, site },
            Err(error) => Readback { reading: None, decode: None, arrived: Some(Err(error)), site },
        }
    }

    /// Whether the result, or an error, has arrived. It never blocks.
    pub fn is_ready(&mut self) -> bool {
        self.under_way().into_iter().for_each(Reading::look);
        self.advance(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    /// Blocks until the result has arrived. In a browser, that is an error unless it [is ready](Readback::is_ready).
    pub fn wait(mut self) -> Result<T> {
        let site = self.site.clone();
        if let Some(reading) = self.under_way() {
            site.as_op(|| reading.wait())?;
        }
        pollster::block_on(self)
    }

    fn under_way(&mut self) -> Option<&mut Reading> {
        self.reading.as_mut().filter(|_| self.decode.is_some())
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(reading) = self.under_way() {
            let bytes = ready!(reading.poll(context));
            self.arrived = self.decode.take().map(|decode| self.site.as_op(|| decode(bytes?)));
        }
        Poll::Ready(())
    }
}

impl<T> Unpin for Readback<T> {}

impl<T> Future for Readback<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        ready!(self.advance(context));
        let spent = |site: &Site| Error::InvalidArgument { site: site.clone(), reason: "it was awaited twice".into() };
        let outcome = self.arrived.take().unwrap_or_else(|| Err(spent(&self.site)));
        Poll::Ready(match self.reading.take() {
            Some(reading) => reading.hand_over(outcome),
            None => outcome,
        })
    }
}

impl<T> fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Readback({})", self.site)
    }
}
