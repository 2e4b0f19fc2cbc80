//! The providers that a proxy forwards to, and the connections to them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::legacy::{self, Client};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tower_service::Service;

/// A provider that a server forwards to.
///
/// ```
/// let upstream: bodycut_server::Upstream = "openai=https://api.openai.com/v1".parse().unwrap();
/// assert_eq!(upstream.name(), "openai");
/// ```
#[derive(Clone, Debug)]
pub struct Upstream {
    name: String,
    url: Uri,
}

/// Errors never quote the address, which may hold a secret.
impl std::str::FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) = text.split_once('=').ok_or("it must be NAME=URL")?;
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        {
            return Err("its name must be letters, digits, dots, dashes and underscores");
        }
        let url: Uri = url.trim().parse().map_err(|_| "its address is not a URL")?;
        match (url.scheme_str(), url.authority()) {
            (_, Some(authority)) if authority.as_str().contains('@') => {
                Err("its address must hold no password")
            }
            _ if url.query().is_some() => Err("its address must have no query"),
            (Some("http" | "https"), Some(_)) => Ok(Self { name: name.into(), url }),
            _ => Err("its address must start with http:// or https://"),
        }
    }
}

impl Upstream {
    /// The name in `/proxy/NAME`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where a request for `rest`, a path with any query, goes.
    pub(super) fn address(&self, rest: &str) -> Result<Uri, axum::http::Error> {
        let mut base = self.url.path().trim_end_matches('/');
        // Anthropic's own SDK adds this to the base URL, and Vercel's expects it there.
        if base.is_empty()
            && self.url.host() == Some("api.anthropic.com")
            && rest.starts_with("/messages")
        {
            base = "/v1";
        } else if base.is_empty() && !rest.starts_with('/') {
            base = "/";
        }
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = Some(format!("{base}{rest}").parse()?);
        Ok(Uri::from_parts(parts)?)
    }
}

/// Pooled connections to one upstream. It follows no redirect, and sends nothing twice.
pub struct Link {
    pub upstream: Upstream,
    client: Client<HttpsConnector<Route>, Body>,
    /// What a forward proxy wants with each request that is not tunnelled.
    proxy_authorization: Option<HeaderValue>,
}

impl Link {
    /// It goes through the proxy that `HTTPS_PROXY` and its like name for this upstream, if any.
    pub fn new(upstream: Upstream) -> io::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let is_tls = upstream.url.scheme_str() == Some("https");
        let mut proxy_authorization = None;
        let route = match Matcher::from_env().intercept(&upstream.url) {
            None => Route::Direct(tcp),
            Some(proxy) if proxy.uri().scheme_str() != Some("http") => {
                let why =
                    format!("the proxy for upstream {} must be an http:// one", upstream.name);
                return Err(io::Error::other(why));
            }
            Some(proxy) if is_tls => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                Route::Tunnel(match proxy.basic_auth() {
                    Some(credentials) => tunnel.with_auth(credentials.clone()),
                    None => tunnel,
                })
            }
            Some(proxy) => {
                proxy_authorization = proxy.basic_auth().cloned();
                Route::Forward(proxy.uri().clone(), tcp)
            }
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls(is_tls)?);
        let connector = connector.https_or_http().enable_http1().wrap_connector(route);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(50))
            .build(connector);
        Ok(Self { upstream, client, proxy_authorization })
    }

    pub async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, legacy::Error> {
        if let Some(credentials) = &self.proxy_authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }
        self.client.request(request).await
    }
}

/// The system's roots take a while to read, so that is done once, and only if they are needed.
fn tls(is_needed: bool) -> io::Result<rustls::ClientConfig> {
    static WITH_ROOTS: std::sync::OnceLock<Option<rustls::ClientConfig>> =
        std::sync::OnceLock::new();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    if is_needed
        && let Some(config) = WITH_ROOTS
            .get_or_init(|| Some(builder.clone().with_native_roots().ok()?.with_no_client_auth()))
    {
        return Ok(config.clone());
    }
    // With no roots, each call fails and says that the certificate is not trusted.
    Ok(builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth())
}

/// How an upstream is reached.
#[derive(Clone)]
enum Route {
    Direct(HttpConnector),
    Tunnel(Tunnel<HttpConnector>),
    /// Plain HTTP goes to a forward proxy as it is.
    Forward(Uri, HttpConnector),
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Service<Uri> for Route {
    type Response = TokioIo<Socket>;
    type Error = Failure;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Failure>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, upstream: Uri) -> Self::Future {
        let route = self.clone();
        Box::pin(async move {
            let is_proxy = matches!(route, Self::Forward(..));
            let stream = match route {
                Self::Direct(mut tcp) => tcp.call(upstream).await?,
                Self::Tunnel(mut tunnel) => tunnel.call(upstream).await?,
                Self::Forward(proxy, mut tcp) => tcp.call(proxy).await?,
            };
            Ok(TokioIo::new(Socket { stream: stream.into_inner(), is_proxy }))
        })
    }
}

/// A connection that tells the client whether to write whole URLs in its requests.
struct Socket {
    stream: TcpStream,
    is_proxy: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
