//! A body on its way through, each piece as soon as it comes.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Bytes, HttpBody};
use bodycut_calls::exchange::Ending;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::Recording;

/// Past this many bytes, pieces go on without waiting for their neighbours.
const MAX_GATHERED: usize = 16 << 10;

pub struct Relay {
    /// What has been read already, and goes first.
    front: Bytes,
    rest: Incoming,
    has_ended: bool,
    recording: Option<Recording>,
    /// An error that waits until what came before it has been written.
    failure: Option<hyper::Error>,
    should_flush: bool,
    trailers: Option<Frame<Bytes>>,
    /// A piece has come since the last turn that it gave away.
    may_have_more: bool,
}

impl Relay {
    pub fn new(body: Incoming) -> Self {
        Self {
            front: Bytes::new(),
            has_ended: body.is_end_stream(),
            rest: body,
            recording: None,
            failure: None,
            should_flush: false,
            trailers: None,
            may_have_more: false,
        }
    }

    /// The next piece of data, which the caller must [`put_back`](Self::put_back).
    pub async fn read(&mut self) -> hyper::Result<Option<Bytes>> {
        while !self.has_ended {
            let frame = self.rest.frame().await.transpose()?;
            self.has_ended = frame.is_none() || self.rest.is_end_stream();
            if let Some(Ok(data)) = frame.map(Frame::into_data) {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    pub fn put_back(&mut self, front: Bytes) {
        self.front = front;
    }

    /// Has `recording` see the rest of it.
    pub fn record(&mut self, recording: Recording) {
        self.recording = Some(recording);
        if self.has_ended {
            self.finish(Ending::Whole);
        }
    }

    /// Takes what came next. The answer is queued before its last piece passes, and so before the
    /// client's next call.
    fn take(&mut self, frame: hyper::Result<Option<Frame<Bytes>>>) {
        let mut ending = Ending::Whole;
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Ok(Some(Ok(data))) => {
                if let Some(recording) = &mut self.recording {
                    recording.add(&data);
                }
                if self.front.is_empty() {
                    self.front = data;
                } else {
                    let mut gathered = Vec::from(std::mem::take(&mut self.front));
                    gathered.extend_from_slice(&data);
                    self.front = gathered.into();
                }
                self.may_have_more = true;
                if !self.rest.is_end_stream() {
                    return;
                }
            }
            Ok(Some(Err(trailers))) => self.trailers = Some(trailers),
            Ok(None) => {}
            Err(error) => {
                ending =
                    Ending::Broken(format!("the upstream broke off: {}", super::causes(&error)));
                self.failure = Some(error);
                self.should_flush = true;
            }
        }
        self.has_ended = true;
        self.finish(ending);
    }

    fn finish(&mut self, ending: Ending) {
        if let Some(recording) = self.recording.take() {
            recording.finish(ending);
        }
    }
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while !self.has_ended && self.front.len() < MAX_GATHERED {
            match Pin::new(&mut self.rest).poll_frame(cx) {
                Poll::Ready(frame) => self.take(frame.transpose()),
                // Pieces that arrived together come one at a time from the connection's own task.
                // Giving it a turn lets them leave in one write.
                Poll::Pending if std::mem::take(&mut self.may_have_more) => {
                    // Unlike a plain wake, this waits until the thread's other tasks have run.
                    return std::pin::pin!(tokio::task::yield_now()).poll(cx).map(|()| None);
                }
                Poll::Pending => break,
            }
        }
        if !self.front.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.front)))));
        } else if self.failure.is_some() && std::mem::take(&mut self.should_flush) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        match self.failure.take() {
            Some(error) => Poll::Ready(Some(Err(error))),
            None if self.has_ended => Poll::Ready(self.trailers.take().map(Ok)),
            None => Poll::Pending,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.front.is_empty() && self.failure.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = if self.has_ended { Some(0) } else { self.rest.size_hint().exact() };
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.front.len() as u64))
    }
}
