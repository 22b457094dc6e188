//! The HTTP side of `--metrics`: read-only, and proof against clients that stall.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, io};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::SeriesMetrics;

/// Past this many, a new connection ends the oldest, so idle ones can neither lock a scraper out
/// nor use up the descriptors that the sink needs.
const MOST_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_mins(1);

type RenderPage = Arc<dyn Fn() -> String + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot serve metrics on {address}: {cause}\n  give --metrics a free port of this machine")]
pub struct ServeError {
    address: SocketAddr,
    cause: io::Error,
}

/// Serves until it is dropped.
pub struct Server {
    /// With the real port, if 0 was asked for.
    pub address: SocketAddr,
    _alive: oneshot::Sender<Infallible>,
}

/// Starts serving `/metrics` on a thread of its own. `figures` is called for each scrape.
pub fn serve(
    address: SocketAddr,
    figures: impl Fn() -> Vec<SeriesMetrics> + Send + Sync + 'static,
) -> Result<Server, ServeError> {
    let began = Instant::now();
    start(address, Arc::new(move || super::page(figures(), began.elapsed())))
        .map_err(|cause| ServeError { address, cause })
}

fn start(address: SocketAddr, page: RenderPage) -> io::Result<Server> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)?
    };
    let (address, (alive, dropped)) = (listener.local_addr()?, oneshot::channel());
    runtime.spawn(accept(listener, page));
    std::thread::spawn(move || runtime.block_on(dropped).ok());
    Ok(Server { address, _alive: alive })
}

async fn accept(listener: TcpListener, page: RenderPage) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let page = Arc::clone(&page);
        let service = hyper::service::service_fn(move |request| {
            future::ready(Ok::<_, Infallible>(answer(&request, &page)))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(async {
            tokio::time::timeout(CONNECTION_TIMEOUT, connection).await.ok();
        }));
        // In a flood, each connection gets its turn before later ones can push it out.
        tokio::task::yield_now().await;
    }
}

fn answer<B>(request: &Request<B>, page: &RenderPage) -> Response<Full<Bytes>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, page()),
        (&Method::GET | &Method::HEAD, _) => {
            (StatusCode::NOT_FOUND, "stormlog-tui serves /metrics\n".to_owned())
        }
        _ => (StatusCode::METHOD_NOT_ALLOWED, "stormlog-tui takes no commands\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8")),
        (ALLOW, HeaderValue::from_static("GET, HEAD")),
    ]);
    response
}
