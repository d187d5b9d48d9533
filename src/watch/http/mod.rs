//! `root --http`: a read-only page, and `/metrics`.

mod door;
mod failures;
mod gauges;
mod guard;
mod page;
mod source;

use crate::output::note;
use anyhow::{Context, Result};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, routing::get};
use guard::Guard;
use metrics_exporter_prometheus::PrometheusHandle;
use sapwood_protocol::JobId;
use sapwood_root::Root;
use sapwood_transport as net;
use source::{Source, Topic};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

/// Nothing runs or loads but our own script and style, whatever a name or a log may hold.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(clap::Args)]
#[command(next_help_heading = "Watching")]
pub struct HttpArgs {
    /// Serve a read-only page and /metrics here. A bare port means loopback; other addresses need the token
    /// in the state folder's http.token
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Ask for the token on loopback too: on a shared machine, or behind a proxy
    #[arg(long, requires = "http")]
    http_token: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    match text.trim().rsplit_once(':').unwrap_or(("", text.trim())) {
        (host, port) if port.parse::<u16>().is_err() || host.contains(':') && !host.ends_with(']') => {
            Err("give a port, or an address and a port, such as 8080 or 0.0.0.0:8080".to_owned())
        }
        ("", port) => net::parse_listen(&format!("{}:{port}", Ipv4Addr::LOCALHOST)),
        _ => net::parse_listen(text.trim()),
    }
}

/// Bound but not yet serving, if a page was asked for.
pub struct Http(Option<(TcpListener, Guard, PrometheusHandle)>);

impl HttpArgs {
    /// Called before the root starts, so that a port in use stops it early and no count is missed.
    pub fn prepare(self, state: &std::path::Path) -> Result<Http> {
        let Some(address) = self.http else { return Ok(Http(None)) };
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot serve --http {address}"))?;
        listener.set_nonblocking(true)?;
        let guard = Guard::new(address.ip(), self.http_token, state)?;
        if guard.token().is_some() {
            note(format_args!("the page asks for the token in {}", state.join(guard::TOKEN_FILE).display()));
        }
        Ok(Http(Some((listener, guard, gauges::install_counters()?))))
    }
}

impl Http {
    /// Returns the page's address, if there is one.
    pub fn serve(self, root: &Root) -> Result<Option<String>> {
        let Some((listener, guard, counters)) = self.0 else { return Ok(None) };
        let bound = listener.local_addr()?;
        let address = net::advertised(bound).into_iter().next().unwrap_or_else(|| bound.to_string());
        let links = page::Links::new(guard.token());
        let routes = routes(Source::start(root.client(), counters, links)?, guard);
        // A thread of its own: no number of viewers may hold up the scheduler's.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let door = {
            let _context = runtime.enter();
            door::Door::new(tokio::net::TcpListener::from_std(listener)?)
        };
        let serve = move || runtime.block_on(axum::serve(door, routes).into_future());
        std::thread::Builder::new().name("http".into()).spawn(serve)?;
        Ok(Some(format!("http://{address}/")))
    }
}

#[derive(serde::Deserialize)]
struct After {
    #[serde(default)]
    after: u32,
}

fn typed(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

fn routes(source: Source, guard: Guard) -> Router {
    let overview = async |State(source): State<Source>| source.ask(Topic::Overview).await.map(Html);
    let job = async |State(source): State<Source>, Path(job): Path<JobId>, Query(After { after })| {
        source.ask(Topic::Failures { job, after }).await.map(Html)
    };
    let metrics = async |State(source): State<Source>| {
        source.ask(Topic::Metrics).await.map(|text| typed("text/plain; version=0.0.4; charset=utf-8", text))
    };
    Router::new()
        .route("/", get(overview))
        .route("/job/{job}", get(job))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn_with_state(guard, guard::check))
        .route("/page.css", get(async || typed("text/css", include_str!("page.css"))))
        .route("/page.js", get(async || typed("text/javascript", include_str!("page.js"))))
        .layer(middleware::from_fn(add_headers))
        .with_state(source)
}

async fn add_headers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        // The door gives each connection a fixed time, which must not run out in a later request.
        (header::CONNECTION, "close"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn a_bare_port_means_loopback_and_a_port_is_required() {
        for (text, address) in [
            ("8080", "127.0.0.1:8080"),
            (":8080", "127.0.0.1:8080"),
            ("0.0.0.0:80", "0.0.0.0:80"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(parse_address(text).unwrap().to_string(), address);
        }
        for text in ["", "localhost", "::1", "[::1]", "70000", "http://localhost:80"] {
            assert!(parse_address(text).is_err(), "{text}");
        }
    }
}
