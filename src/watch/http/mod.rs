//! `root --http`: a read-only page, and `/metrics`.

mod access;
mod failures;
mod listener;
mod page;
mod prometheus;
mod renderer;

use crate::output::note;
use access::Access;
use anyhow::{Context, Result};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, routing::get};
use listener::BoundedListener;
use metrics_exporter_prometheus::PrometheusHandle;
use renderer::{Renderer, Topic};
use sapwood_protocol::JobId;
use sapwood_report::page::pool::{SCRIPT, STYLE};
use sapwood_root::Root;
use sapwood_transport as net;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

/// Nothing runs or loads but our own script and style, whatever a name or a log may hold.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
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
pub struct Http(Option<(TcpListener, Access, PrometheusHandle)>);

impl HttpArgs {
    /// Called before the root starts, so that a port in use stops it early and no count is missed.
    pub fn prepare(self, state: &std::path::Path) -> Result<Http> {
        let Some(address) = self.http else { return Ok(Http(None)) };
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot serve --http {address}"))?;
        listener.set_nonblocking(true)?;
        let access = Access::new(address.ip(), self.http_token, state)?;
        if access.token().is_some() {
            note(format_args!("the page asks for the token in {}", state.join(access::TOKEN_FILE).display()));
        }
        Ok(Http(Some((listener, access, prometheus::install_counters()?))))
    }
}

impl Http {
    /// Returns the page's address, if there is one.
    pub fn serve(self, root: &Root) -> Result<Option<String>> {
        let Some((listener, access, counters)) = self.0 else { return Ok(None) };
        let bound = listener.local_addr()?;
        let address = net::advertised(bound).into_iter().next().unwrap_or_else(|| bound.to_string());
        let token = access.token().map(str::to_owned);
        let routes = routes(Renderer::start(root.client(), counters, token)?, access);
        // A thread of its own: no number of viewers may hold up the scheduler's.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            BoundedListener::new(tokio::net::TcpListener::from_std(listener)?)
        };
        let serve = move || runtime.block_on(axum::serve(listener, routes).into_future());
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

fn routes(renderer: Renderer, access: Access) -> Router {
    let overview = async |State(renderer): State<Renderer>| renderer.ask(Topic::Overview).await.map(Html);
    let job = async |State(renderer): State<Renderer>, Path(job): Path<JobId>, Query(After { after })| {
        renderer.ask(Topic::Failures { job, after }).await.map(Html)
    };
    let metrics = async |State(renderer): State<Renderer>| {
        renderer.ask(Topic::Metrics).await.map(|text| typed("text/plain; version=0.0.4; charset=utf-8", text))
    };
    Router::new()
        .route("/", get(overview))
        .route("/job/{job}", get(job))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn_with_state(access, access::check))
        .route("/page.css", get(async || typed("text/css", STYLE)))
        .route("/page.js", get(async || typed("text/javascript", SCRIPT)))
        .layer(middleware::from_fn(add_headers))
        .with_state(renderer)
}

async fn add_headers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        // The listener gives each connection a fixed time, which must not run out in a later request.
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
