//! The response to a refused request.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};

use crate::stores::Decision;

/// Makes the response to a refused request.
pub trait Refuser<In, Out> {
    fn respond(&self, request: &Request<In>, decision: Decision) -> Response<Out>;
}

/// `429 Too Many Requests`, or gRPC's `RESOURCE_EXHAUSTED`, with an empty body.
#[derive(Clone, Copy, Debug)]
pub struct EmptyRefusal;

impl<In, Out: Default> Refuser<In, Out> for EmptyRefusal {
    fn respond(&self, request: &Request<In>, _: Decision) -> Response<Out> {
        const GRPC: &[u8] = b"application/grpc";
        const RESOURCE_EXHAUSTED: u16 = 8;
        let is_grpc = |kind: &&HeaderValue| {
            (kind.as_bytes().get(..GRPC.len())).is_some_and(|it| it.eq_ignore_ascii_case(GRPC))
        };
        let mut response = Response::default();
        // A gRPC client takes a 429 for a server that is unavailable.
        if let Some(kind) = request.headers().get(CONTENT_TYPE).filter(is_grpc) {
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, kind.clone());
            headers.insert("grpc-status", RESOURCE_EXHAUSTED.into());
        } else {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        }
        response
    }
}

impl<In, Out, F: Fn(&Request<In>, Decision) -> Response<Out>> Refuser<In, Out> for F {
    fn respond(&self, request: &Request<In>, decision: Decision) -> Response<Out> {
        self(request, decision)
    }
}
