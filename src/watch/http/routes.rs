//! What is served at each path.

use super::access::{self, Access};
use super::renderer::{Renderer, Topic};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::{Router, routing::get};
use sapwood_protocol::JobId;
use sapwood_report::page::pool::{SCRIPT, STYLE};

/// Nothing runs or loads but our own script and style, whatever a name or a log may hold.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

#[derive(serde::Deserialize)]
struct After {
    #[serde(default)]
    after: u32,
}

fn typed(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

pub fn routes(renderer: Renderer, access: Access) -> Router {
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
