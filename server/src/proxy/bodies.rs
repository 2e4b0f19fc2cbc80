//! A body on its way through, each piece as soon as it comes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Bytes, HttpBody};
use bodycut_calls::exchange::Ending;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};

use super::Recording;

pub struct Relay {
    /// What has been read already, and goes first.
    front: Bytes,
    rest: Incoming,
    has_ended: bool,
    recording: Option<Recording>,
    /// An error that waits until what came before it has been written.
    failure: Option<hyper::Error>,
}

impl Relay {
    pub fn new(body: Incoming) -> Self {
        Self {
            front: Bytes::new(),
            has_ended: body.is_end_stream(),
            rest: body,
            recording: None,
            failure: None,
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
        if !self.front.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.front)))));
        } else if let Some(error) = self.failure.take() {
            return Poll::Ready(Some(Err(error)));
        } else if self.has_ended {
            return Poll::Ready(None);
        }
        let frame = match ready!(Pin::new(&mut self.rest).poll_frame(cx)).transpose() {
            Ok(frame) => frame,
            Err(error) => {
                self.finish(Ending::Broken(format!(
                    "the upstream broke off: {}",
                    super::causes(&error)
                )));
                self.failure = Some(error);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
        if let (Some(data), Some(recording)) =
            (frame.as_ref().and_then(Frame::data_ref), &mut self.recording)
        {
            recording.add(data);
        }
        // The answer is queued before its last piece passes, and so before the client's next call.
        if frame.is_none() || self.rest.is_end_stream() {
            self.has_ended = true;
            self.finish(Ending::Whole);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.front.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = if self.has_ended { Some(0) } else { self.rest.size_hint().exact() };
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.front.len() as u64))
    }
}
